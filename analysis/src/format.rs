//! Numbers and users' text, as they stand in messages.

use std::borrow::Cow;

/// `1 call`, `12,345 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", indicatif::HumanCount(count))
}

/// `text` with escapes for whatever would steer a terminal, start a line or reorder one.
pub fn escape_control(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Three or so digits in a fitting unit: `850 ns`, `12.3 ms`, `4.50 s`, `2.1 h`.
pub fn duration(ns: u64) -> String {
    const UNITS: [(f64, f64, &str); 5] = [
        (7.2e12, 3.6e12, "h"),
        (6e11, 6e10, "min"),
        (999.5e6, 1e9, "s"),
        (999.5e3, 1e6, "ms"),
        (1e3, 1e3, "µs"),
    ];
    let Some((_, size, unit)) = UNITS.into_iter().find(|(least, ..)| ns as f64 >= *least) else {
        return format!("{ns} ns");
    };
    let value = ns as f64 / size;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `38%`, `0.4%`, `under 0.1%`.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if share < 0.1 => "under 0.1%".into(),
        share if share < 1.95 => format!("{share:.1}%"),
        share => format!("{share:.0}%"),
    }
}

/// Rising numbers as ranges, with only the first few where there are many: `3, 8-15 and 40 more`.
pub fn ranges(numbers: &[i64]) -> String {
    const MOST_RANGES: usize = 6;
    let runs: Vec<_> = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).take(MOST_RANGES).collect();
    let range = |run: &&[i64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let shown = runs.iter().map(range).collect::<Vec<_>>().join(", ");
    match numbers.len() - runs.iter().map(|run| run.len()).sum::<usize>() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `rank 3`, `ranks 3, 8-15`.
pub fn numbered(noun: &str, numbers: &[i64]) -> String {
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, ranges(numbers))
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed(items: &[String]) -> String {
    match items {
        [first @ .., _, last] => format!("{} and {last}", items[..=first.len()].join(", ")),
        _ => items.concat(),
    }
}

/// The same with only the first few where there are many: `a, b, c and 4 more`.
pub fn few(items: impl Iterator<Item = String>) -> String {
    const MOST_NAMED: usize = 3;
    let mut items: Vec<_> = items.collect();
    if items.len() > MOST_NAMED + 1 {
        let more = items.split_off(MOST_NAMED).len();
        items.push(format!("{more} more"));
    }
    listed(&items)
}

/// A user's name for something, cut in the middle to fit a sentence or a table.
pub fn shortened(name: &str) -> Cow<'_, str> {
    const HALF: usize = 30;
    match (name.char_indices().nth(HALF), name.char_indices().nth_back(HALF - 1)) {
        (Some((head, _)), Some((tail, _))) if name.chars().nth(2 * HALF + 1).is_some() => {
            format!("{}…{}", &name[..head], &name[tail..]).into()
        }
        _ => name.into(),
    }
}

/// A name in a sentence.
pub fn quoted(name: &str) -> String {
    format!("`{}`", shortened(name))
}

/// `word`, ready to be pasted into a shell.
pub fn shell_word(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_three_digits_in_any_unit() {
        let all = [999, 1_000, 999_499, 999_500, 12_340_000, 99_960_000, 599_000_000_000, 9_000_000_000_000];
        let expected = ["999 ns", "1.00 µs", "999 µs", "1.00 ms", "12.3 ms", "100 ms", "599 s", "2.50 h"];
        assert_eq!(all.map(duration), expected);
    }

    #[test]
    fn many_numbers_stay_short() {
        assert_eq!(numbered("rank", &[3]), "rank 3");
        assert_eq!(numbered("rank", &[3, 8, 9, 10]), "ranks 3, 8-10");
        assert_eq!(ranges(&[0, 2, 4, 6, 8, 10, 12, 13]), "0, 2, 4, 6, 8, 10 and 2 more");
    }
}
