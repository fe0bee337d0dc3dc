//! The limit on JSON that its parser has no setting for.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("JSON may be nested {0} deep")]
pub struct TooDeep(usize);

/// Whether `json` is well formed is left to the parser.
pub fn check_nesting(json: &[u8], max: usize) -> Result<(), TooDeep> {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == max => return Err(TooDeep(max)),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_strings_count() {
        assert_eq!(check_nesting(br#"[{"[[": "\"[{"}, ["\\"], []]"#, 2), Ok(()));
        assert_eq!(check_nesting(br#"["]]\\", [{}]]"#, 2), Err(TooDeep(2)));
    }
}
