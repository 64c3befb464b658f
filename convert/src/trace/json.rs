//! JSON text in the form that both viewers read.

/// Appends `text` with its quotes.
pub fn push_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    push_escaped(out, text);
    out.push(b'"');
}

/// Perfetto rejects escaped surrogate pairs and a string that ends in `\\`, and decodes only the short escapes.
pub fn push_escaped(out: &mut Vec<u8>, text: &str) {
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            b'\t' => out.extend_from_slice(br"\t"),
            // Insight would take a key that ends in `"ph` for the end of the event.
            b'"' if &text[index..] != "\"ph" => out.extend_from_slice(br#"\""#),
            ..b' ' | b'"' | b'\\' => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            _ => out.push(byte),
        }
    }
}

#[inline(always)]
pub fn push_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends `value` divided by ten to the power of `PLACES`, exactly, and with no point if that is whole.
#[inline(always)]
pub fn push_decimal<const PLACES: u32>(out: &mut Vec<u8>, value: u64) {
    let unit = 10u64.pow(PLACES);
    push_integer(out, value / unit);
    if !value.is_multiple_of(unit) {
        let point = out.len();
        push_integer(out, unit + value % unit);
        out[point] = b'.';
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

#[inline(always)]
pub fn push_microseconds(out: &mut Vec<u8>, ns: u64) {
    push_decimal::<3>(out, ns);
}

#[inline(always)]
pub fn push_milliseconds(out: &mut Vec<u8>, ns: u64) {
    push_decimal::<6>(out, ns);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_and_short() {
        for (ns, expected) in
            [(0, "0"), (1, "0.001"), (1_500, "1.5"), (10_000, "10"), (123_456_070, "123456.07")]
        {
            let mut out = Vec::new();
            push_microseconds(&mut out, ns);
            assert_eq!(out, expected.as_bytes());
        }
    }
}
