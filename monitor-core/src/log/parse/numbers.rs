//! The numbers of a record. Each function takes one from the front of a text, and gives the rest too.

/// Up to 19 digits, which cannot overflow.
#[inline(always)]
pub fn digits(text: &str) -> Option<(u64, &str)> {
    let mut value = 0u64;
    let mut length = 0;
    for digit in text.bytes().map(|byte| byte.wrapping_sub(b'0')).take_while(|digit| *digit < 10) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        length += 1;
    }
    (1..20).contains(&length).then(|| (value, &text[length..]))
}

/// Microseconds as funcmon or Python writes them, rounded to nanoseconds.
#[inline(always)]
pub fn microseconds(text: &str) -> Option<(u64, &str)> {
    let (whole, rest) = digits(text)?;
    let whole_ns = whole.checked_mul(1000)?;
    if let [b'.', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b' ', ..] = rest.as_bytes() {
        let fraction = u64::from(a - b'0') * 100 + u64::from(b - b'0') * 10 + u64::from(c - b'0');
        return Some((whole_ns.checked_add(fraction)?, &rest[4..]));
    }
    let fraction = rest.strip_prefix('.').unwrap_or(rest);
    let length = fraction.bytes().take_while(u8::is_ascii_digit).count();
    let (fraction, rest) = fraction.split_at(length);
    if rest.starts_with(['e', 'E']) {
        let (number, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        return Some(((number.parse::<f64>().ok()? * 1e3).round() as u64, rest));
    }
    let tenths =
        fraction.bytes().chain([b'0'; 4]).take(4).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    Some((whole_ns.checked_add((tenths + 5) / 10)?, rest))
}
