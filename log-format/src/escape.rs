//! Percent-encoding of users' text on `[funcmon]` lines, so that any text comes back exactly.

use std::borrow::Cow;

/// Where text stands in a record, which decides the characters that would break the form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A function's, process's or thread's name.
    Field,
    /// A key of `extraInfo`.
    Key,
    /// A value of `extraInfo` that is text. If it looks like a number, its first character is encoded.
    Value,
}

pub fn encode(text: &str, place: Place, out: &mut Vec<u8>) {
    let mut disguise = place == Place::Value && is_number(text);
    for character in text.chars() {
        let breaks_form = match character {
            '%' | '\u{feff}' => true,
            ';' | ':' => place != Place::Field,
            _ => character.is_whitespace() || character.is_control(),
        };
        let mut buffer = [0; 4];
        let bytes = character.encode_utf8(&mut buffer).as_bytes();
        if breaks_form || std::mem::take(&mut disguise) {
            const HEX: &[u8; 16] = b"0123456789ABCDEF";
            out.extend(
                bytes
                    .iter()
                    .flat_map(|byte| [b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]),
            );
        } else {
            out.extend_from_slice(bytes);
        }
    }
}

/// Undoes [`encode`]. A `%` that starts no escape stays as it is.
pub fn decode(text: &str) -> Cow<'_, str> {
    if !text.contains('%') {
        return Cow::Borrowed(text);
    }
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        match (first, tail.first().and_then(digit), tail.get(1).and_then(digit)) {
            (b'%', Some(high), Some(low)) => {
                bytes.push((high * 16 + low) as u8);
                rest = &tail[2..];
            }
            _ => {
                bytes.push(*first);
                rest = tail;
            }
        }
    }
    Cow::Owned(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether a value, before it is decoded, is a number: finite, and written as JSON would write it.
pub fn is_number(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    match unsigned {
        [b'1'..=b'9', rest @ ..] if rest.len() < 20 && rest.iter().all(u8::is_ascii_digit) => true,
        [b'0'..=b'9', .., b'0'..=b'9'] | [b'0'..=b'9'] => serde_json::from_str::<f64>(text).is_ok(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(text: &str, place: Place) -> String {
        let mut out = Vec::new();
        encode(text, place, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_what_would_break_the_form_is_encoded() {
        assert_eq!(encoded("aten::mm 前向;\n%20", Place::Field), "aten::mm%20前向;%0A%2520");
        assert_eq!(encoded("cycles:u", Place::Key), "cycles%3Au");
        assert_eq!(decode("100% %zz %E2%80%A8"), "100% %zz \u{2028}");
    }

    #[test]
    fn text_that_looks_like_a_number_stays_text() {
        for text in ["4096", "-1.5", "1e5", "0"] {
            let written = encoded(text, Place::Value);
            assert!(is_number(text) && !is_number(&written));
            assert_eq!(decode(&written), text);
        }
        assert!(!["007", "1.", "1e999", "nan", "", "-", "1 "].into_iter().any(is_number));
    }
}
