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
pub fn inert(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
