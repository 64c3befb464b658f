//! Keeps the greatest few of any number of items.

#[derive(Clone, Debug)]
pub struct TopK<K, T> {
    most: usize,
    items: Vec<(K, T)>,
    /// The least key that survived the last thinning.
    floor: Option<K>,
}

impl<K: Ord + Copy, T> TopK<K, T> {
    pub fn new(most: usize) -> Self {
        Self { most, items: Vec::new(), floor: None }
    }

    pub fn wants(&self, key: K) -> bool {
        self.floor.is_none_or(|floor| key > floor)
    }

    /// Each item that is not kept goes to `let_go`, now or in a later call.
    pub fn push_or(&mut self, key: K, item: T, mut let_go: impl FnMut(T)) {
        if !self.wants(key) {
            return let_go(item);
        }
        self.items.push((key, item));
        if self.items.len() >= 2 * self.most {
            self.items.select_nth_unstable_by(self.most - 1, |a, b| b.0.cmp(&a.0));
            self.floor = Some(self.items[self.most - 1].0);
            self.items.drain(self.most..).for_each(|(_, item)| let_go(item));
        }
    }

    pub fn push(&mut self, key: K, item: T) {
        self.push_or(key, item, drop);
    }

    pub fn merge(&mut self, other: Self) {
        other.items.into_iter().for_each(|(key, item)| self.push(key, item));
    }

    /// All that were not let go, in no order. They may be up to twice as many as were asked for.
    pub fn into_kept(self) -> Vec<T> {
        self.items.into_iter().map(|(_, item)| item).collect()
    }

    /// The greatest first.
    pub fn into_sorted(mut self) -> Vec<T> {
        self.items.sort_unstable_by_key(|(key, _)| std::cmp::Reverse(*key));
        self.items.truncate(self.most);
        self.into_kept()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_kept_or_let_go() {
        let (mut worst, mut let_go) = (TopK::new(3), 0);
        (0..100).map(|n| n * 37 % 100).for_each(|n| worst.push_or(n, n, |_| let_go += 1));
        assert_eq!(worst.clone().into_kept().len() + let_go, 100);
        assert_eq!(worst.into_sorted(), [99, 98, 97]);
    }
}
