//! Finds where JSON values end. Profilers write `inf`, stray quotes and bad escapes, which a strict parser
//! would refuse the whole file for.

use std::borrow::Cow;

use memchr::memchr3;

/// A profile with an event that nests deeper is refused. Profilers nest up to 6 deep.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    /// The value goes on past the bytes.
    Partial,
    TooDeep,
}

/// The length of the value that `bytes` start with. It is 0 where none starts.
pub fn value_length(bytes: &[u8]) -> Result<usize, Stop> {
    match bytes.first() {
        Some(b'"') => string_end(bytes, 1),
        Some(b'{' | b'[') => container_length(bytes),
        _ => {
            let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
            bytes.iter().position(ends).ok_or(Stop::Partial)
        }
    }
}

fn container_length(bytes: &[u8]) -> Result<usize, Stop> {
    let (mut at, mut depth) = (0, 0);
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at)?,
            b'{' | b'[' if depth == MAX_DEPTH => return Err(Stop::TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Ok(at),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Err(Stop::Partial)
}

/// No string goes on past its line, so a stray quote spoils one event and not all that follow.
#[inline]
fn string_end(bytes: &[u8], mut at: usize) -> Result<usize, Stop> {
    loop {
        at += bytes.get(at..).and_then(|rest| memchr3(b'"', b'\\', b'\n', rest)).ok_or(Stop::Partial)?;
        if bytes[at] != b'\\' {
            return Ok(at + 1);
        }
        at += 2;
    }
}

/// Visits an object's keys and the JSON of their values. `None` if it is out of form.
pub fn members<'a>(object: &'a str, mut visit: impl FnMut(Cow<'a, str>, &'a str)) -> Option<()> {
    let value = |json: &'a str| {
        let json = json.trim_ascii_start();
        let (value, rest) = json.split_at_checked(value_length(json.as_bytes()).ok()?)?;
        Some((value, rest.trim_ascii_start()))
    };
    let mut rest = object.strip_prefix('{')?.trim_ascii_start();
    while !rest.starts_with('}') {
        let (key, after_key) = value(rest)?;
        let (json, after_value) = value(after_key.strip_prefix(':')?)?;
        visit(text(key), json);
        rest = if after_value.starts_with('}') { after_value } else { after_value.strip_prefix(',')? };
        rest = rest.trim_ascii_start();
    }
    Some(())
}

pub fn member<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    members(object, |key, json| found = found.or((key == wanted).then_some(json)));
    found
}

/// A string's text, or any other value as it is written. Bad escapes stay as they are.
pub fn text(json: &str) -> Cow<'_, str> {
    let Some(inner) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return json.into();
    };
    if inner.contains('\\') {
        serde_json::from_str(json).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_quotes_in_strings_end_nothing() {
        let object = r#"{"a": "}\"\\", "b" : [{"c": inf}], "d":1 }"#;
        assert_eq!(value_length(format!("{object}, {{}}").as_bytes()), Ok(object.len()));
        assert!((0..object.len()).all(|cut| value_length(&object.as_bytes()[..cut]) == Err(Stop::Partial)));
        assert_eq!(member(object, "a").map(text).unwrap(), "}\"\\");
        assert_eq!((member(object, "b"), member(object, "d")), (Some(r#"[{"c": inf}]"#), Some("1")));
    }

    #[test]
    fn depth_is_limited() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(value_length(nested(MAX_DEPTH).as_bytes()), Ok(2 * MAX_DEPTH));
        assert_eq!(value_length(nested(MAX_DEPTH + 1).as_bytes()), Err(Stop::TooDeep));
    }
}
