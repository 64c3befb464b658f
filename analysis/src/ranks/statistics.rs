//! Robust statistics over lengths of time in milliseconds. NaN stands for a value that is missing.

/// The values that are present, kept in memory that is used again.
#[derive(Default)]
pub struct Sample(Vec<f32>);

impl Sample {
    pub fn of(&mut self, values: impl Iterator<Item = f32>) -> &mut Self {
        self.0.clear();
        self.0.extend(values.filter(|value| !value.is_nan()));
        self
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// It rounds down: the 0.5 quantile of two values is the lesser.
    pub fn quantile(&mut self, fraction: f32) -> f32 {
        self.nth((self.len().saturating_sub(1) as f32 * fraction) as usize)
    }

    pub fn lower_median(&mut self) -> f32 {
        self.quantile(0.5)
    }

    pub fn upper_median(&mut self) -> f32 {
        self.nth(self.len() / 2)
    }

    pub fn least(&self) -> f32 {
        self.0.iter().copied().fold(f32::NAN, f32::min)
    }

    /// The standard deviation, were the values normal, from their median distance to `centre`. It spoils them.
    pub fn spread(&mut self, centre: f32) -> f32 {
        self.0.iter_mut().for_each(|value| *value = (*value - centre).abs());
        1.4826 * self.lower_median()
    }

    fn nth(&mut self, position: usize) -> f32 {
        if self.0.is_empty() { f32::NAN } else { *self.0.select_nth_unstable_by(position, f32::total_cmp).1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_values_are_left_out_and_two_medians_bracket_an_even_count() {
        let mut sample = Sample::default();
        sample.of([4.0, f32::NAN, 1.0, 3.0, 2.0].into_iter());
        assert_eq!((sample.len(), sample.least()), (4, 1.0));
        assert_eq!((sample.lower_median(), sample.upper_median(), sample.quantile(1.0)), (2.0, 3.0, 4.0));
        assert!(sample.of([f32::NAN].into_iter()).lower_median().is_nan());
    }

    #[test]
    fn one_straggler_does_not_widen_the_spread() {
        let spread = |last: f32| Sample::default().of([9.0, 10.0, 10.0, 11.0, last].into_iter()).spread(10.0);
        assert_eq!((spread(12.0), spread(9000.0)), (1.4826, 1.4826));
    }
}
