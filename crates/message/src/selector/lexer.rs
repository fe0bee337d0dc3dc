//! A selector's words, numbers, strings and symbols.

use super::expression::{Literal, SyntaxError};

const KEYWORDS: [&str; 9] = ["AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "NULL", "OR"];
/// The symbols, the longer ones first.
const SYMBOLS: [&str; 13] = ["<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// A keyword, in upper case, or a symbol.
    Fixed(&'static str),
    Identifier(Box<str>),
    Literal(Literal),
    End,
}

/// Each token with its position, and then [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, usize)>, SyntaxError> {
    let mut tokens = Vec::new();
    let mut rest = text;
    let mut position = 1;
    while let Some(first) = rest.chars().next() {
        let mut len = first.len_utf8();
        if !first.is_whitespace() {
            let is_negated = matches!(tokens.last(), Some((Token::Fixed("-"), _)));
            let (token, token_len) = next_token(rest, first, is_negated)
                .map_err(|problem| SyntaxError { problem, position })?;
            len = token_len;
            tokens.push((token, position));
        }
        position += rest[..len].chars().count();
        rest = &rest[len..];
    }
    tokens.push((Token::End, position));
    Ok(tokens)
}

/// The token at the start of `text`, and its length.
fn next_token(text: &str, first: char, is_negated: bool) -> Result<(Token, usize), String> {
    let is_word = |it: char| it.is_alphanumeric() || it == '_' || it == '$';
    if first == '\'' || first == '"' {
        let (content, len) = quoted(text, first).ok_or("a quote is never closed")?;
        Ok((
            if first == '"' {
                Token::Identifier(content)
            } else {
                Token::Literal(Literal::Text(content))
            },
            len,
        ))
    } else if text.strip_prefix('.').unwrap_or(text).starts_with(|it: char| it.is_ascii_digit()) {
        let is_hex = text.starts_with("0x") || text.starts_with("0X");
        let is_exponent_sign =
            |at: usize, it| matches!(it, '+' | '-') && !is_hex && text[..at].ends_with(['e', 'E']);
        let end = text
            .char_indices()
            .find(|&(at, it)| !(is_word(it) || it == '.' || is_exponent_sign(at, it)));
        let len = end.map_or(text.len(), |(at, _)| at);
        let number = number(&text[..len].to_ascii_lowercase(), is_negated)
            .ok_or("a number is malformed or too large")?;
        Ok((Token::Literal(number), len))
    } else if is_word(first) {
        let word = text.split(|it| !is_word(it)).next().unwrap_or(text);
        let keyword =
            KEYWORDS.into_iter().find(|it| it.eq_ignore_ascii_case(word)).map(Token::Fixed);
        let boolean =
            word.to_ascii_lowercase().parse().ok().map(|it| Token::Literal(Literal::Bool(it)));
        Ok((keyword.or(boolean).unwrap_or_else(|| Token::Identifier(word.into())), word.len()))
    } else {
        let symbol = SYMBOLS.into_iter().find(|it| text.starts_with(it));
        symbol
            .map(|it| (Token::Fixed(it), it.len()))
            .ok_or_else(|| format!("{first:?} has no meaning"))
    }
}

/// The content of the quoted text that `text` starts with, and its length with the quotes. A quote
/// within is written twice.
fn quoted(text: &str, quote: char) -> Option<(Box<str>, usize)> {
    let mut content = String::new();
    let mut rest = text;
    while let Some(opened) = rest.strip_prefix(quote) {
        if rest.len() < text.len() {
            content.push(quote);
        }
        let (piece, after) = opened.split_once(quote)?;
        content.push_str(piece);
        rest = after;
    }
    Some((content.into(), text.len() - rest.len()))
}

/// Parses a number in Java's syntax, where the lowest integer's digits are legal only behind a
/// minus.
fn number(text: &str, is_negated: bool) -> Option<Literal> {
    let whole = text.strip_suffix('l').unwrap_or(text);
    let (digits, radix) = match whole.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None if text.contains(['.', 'e', 'f', 'd']) => {
            let float: f64 = text.strip_suffix(['f', 'd']).unwrap_or(text).parse().ok()?;
            return float.is_finite().then_some(Literal::Float(float));
        }
        None => (whole, if whole.starts_with('0') { 8 } else { 10 }),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    (magnitude <= i64::MAX.cast_unsigned() + u64::from(is_negated))
        .then_some(Literal::Integer(magnitude.cast_signed()))
}
