//! The numbers of a record. Each function takes one from the front of a text, and gives the rest too.

/// Up to 19 digits, which cannot overflow.
#[inline(always)]
pub fn digits(text: &str) -> Option<(u64, &str)> {
    // With `map_or` this is not inlined, and parsing takes a third longer.
    let (mut value, mut length) = match text.as_bytes().first_chunk() {
        Some(bytes) => leading_digits(*bytes),
        None => (0, 0),
    };
    let further = if length == 8 || text.len() < 8 { &text.as_bytes()[length..] } else { &[] };
    for digit in further.iter().map(|byte| byte.wrapping_sub(b'0')).take_while(|digit| *digit < 10) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        length += 1;
    }
    if (1..20).contains(&length) { Some((value, &text[length..])) } else { None }
}

/// The value and the number of the digits with which eight bytes start, with no branch for each.
#[inline(always)]
fn leading_digits(bytes: [u8; 8]) -> (u64, usize) {
    let values = u64::from_le_bytes(bytes) ^ 0x3030_3030_3030_3030;
    // A byte over 9 gets its top bit set. A carry reaches only bytes after it.
    let others = (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080;
    let length = others.trailing_zeros() / 8;
    let padded = values.checked_shl(64 - 8 * length).unwrap_or(0);
    let pairs = (padded.wrapping_mul(10) + (padded >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours & 0xffff) * 10_000 + (fours >> 32), length as usize)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_of_any_length_end_at_any_other_character() {
        for number in
            (1..20).flat_map(|length| [&"9999999999999999999"[..length], &"1029384756102938475"[..length]])
        {
            for rest in ["", ";", ":123456789", "/9999999", "\u{ff}12345678"] {
                assert_eq!(digits(&format!("{number}{rest}")), Some((number.parse().unwrap(), rest)));
            }
        }
        assert_eq!([digits(""), digits("x12345678"), digits("10000000000000000000")], [None; 3]);
    }

    #[test]
    fn microseconds_are_rounded_to_nanoseconds() {
        for (text, ns) in [
            ("6020.169", 6_020_169),
            ("6020.168999910355", 6_020_169),
            ("7.5", 7_500),
            ("7", 7_000),
            ("2.5e-02", 25),
        ] {
            assert_eq!(microseconds(&format!("{text} x")), Some((ns, " x")));
        }
    }
}
