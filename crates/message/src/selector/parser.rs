//! A selector's grammar, by recursive descent, from the loosest operator to the tightest.

use std::iter::Peekable;
use std::vec;

use regex::Regex;

use super::expression::{Comparison, Expression, Literal, SyntaxError, Typing};
use super::lexer::{Token, tokens};

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::Unequal),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];

type Parsed<T = Expression> = Result<T, SyntaxError>;
type Rule = fn(&mut Parser) -> Parsed;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

pub(super) fn parse(text: &str, max_depth: usize, typing: Typing) -> Parsed {
    let mut parser =
        Parser { tokens: tokens(text)?.into_iter().peekable(), depth: 0, max_depth, typing };
    let position = parser.position();
    let expression = parser.disjunction()?;
    match parser.tokens.next() {
        Some((Token::End, _)) | None => of_type(expression, Type::Condition, position),
        Some((_, position)) => Err(syntax_error("expected an operator", position)),
    }
}

struct Parser {
    tokens: Peekable<vec::IntoIter<(Token, usize)>>,
    depth: usize,
    max_depth: usize,
    typing: Typing,
}

impl Parser {
    fn disjunction(&mut self) -> Parsed {
        self.junction("OR", Self::conjunction, Expression::Any)
    }

    fn conjunction(&mut self) -> Parsed {
        self.junction("AND", Self::negation, Expression::All)
    }

    fn junction(
        &mut self,
        keyword: &'static str,
        operand: Rule,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let position = self.position();
        let first = operand(self)?;
        if !self.is_at(keyword) {
            return Ok(first);
        }
        let mut operands = vec![of_type(first, Type::Condition, position)?];
        while self.take(keyword) {
            operands.push(self.typed(operand, Type::Condition)?);
        }
        Ok(join(operands))
    }

    fn negation(&mut self) -> Parsed {
        if !self.is_at("NOT") {
            return self.predicate();
        }
        self.nested(|parser| {
            Ok(Expression::Not(Box::new(parser.typed(Self::negation, Type::Condition)?)))
        })
    }

    fn predicate(&mut self) -> Parsed {
        let position = self.position();
        let left = self.sum()?;
        if let Some((_, comparison)) = COMPARISONS.into_iter().find(|(symbol, _)| self.take(symbol))
        {
            let [left, right] = match comparison {
                Comparison::Equal | Comparison::Unequal => {
                    let right = match type_of(&left).filter(|_| self.typing == Typing::Strict) {
                        Some(expected) => self.typed(Self::sum, expected)?,
                        None => self.sum()?,
                    };
                    [left, right]
                }
                _ => [of_type(left, Type::Number, position)?, self.typed(Self::sum, Type::Number)?],
            };
            return Ok(Expression::Compare { left: left.into(), comparison, right: right.into() });
        }
        let asks_for_null = self.take("IS");
        let is_negated = self.take("NOT");
        if asks_for_null {
            self.expect("NULL")?;
            let test = Expression::IsNull(Box::new(left));
            Ok(if is_negated { Expression::Not(Box::new(test)) } else { test })
        } else if self.take("BETWEEN") {
            let value = Box::new(of_type(left, Type::Number, position)?);
            let low = Box::new(self.typed(Self::sum, Type::Number)?);
            self.expect("AND")?;
            let high = Box::new(self.typed(Self::sum, Type::Number)?);
            Ok(Expression::Between { value, low, high, is_negated })
        } else if self.take("IN") {
            let value = match self.typing {
                Typing::Strict => of_type(left, Type::Text, position)?,
                Typing::Lax => left,
            };
            Ok(Expression::In { value: Box::new(value), items: self.list()?, is_negated })
        } else if self.take("LIKE") {
            let value = Box::new(of_type(left, Type::Text, position)?);
            Ok(Expression::Like { value, pattern: self.pattern()?, is_negated })
        } else if is_negated {
            Err(syntax_error("expected BETWEEN, IN or LIKE", self.position()))
        } else {
            Ok(left)
        }
    }

    fn list(&mut self) -> Parsed<Vec<Literal>> {
        self.expect("(")?;
        let mut items = vec![self.item()?];
        while self.take(",") {
            items.push(self.item()?);
        }
        self.expect(")").map(|()| items)
    }

    fn item(&mut self) -> Parsed<Literal> {
        match self.typing {
            Typing::Strict => self.string().map(Literal::Text),
            Typing::Lax => self.literal(),
        }
    }

    /// Parses a `LIKE` pattern into a regular expression, which matches without backtracking.
    fn pattern(&mut self) -> Parsed<Regex> {
        let position = self.position();
        let pattern = self.string()?;
        let mut escape = None;
        if self.take("ESCAPE") {
            let position = self.position();
            escape = Some(
                self.string()?
                    .parse()
                    .map_err(|_| syntax_error("expected one character", position))?,
            );
        }
        let mut regex = "(?s)^".to_owned();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            regex += &match character {
                _ if Some(character) == escape => {
                    let escaped = characters.next().ok_or_else(|| {
                        syntax_error("the pattern ends in its escape character", position)
                    })?;
                    regex::escape(&escaped.to_string())
                }
                '%' => ".*".to_owned(),
                '_' => ".".to_owned(),
                _ => regex::escape(&character.to_string()),
            };
        }
        Regex::new(&(regex + "$"))
            .map_err(|_| syntax_error("the pattern has too many wildcards", position))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic([("+", '+'), ("-", '-')], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic([("*", '*'), ("/", '/')], Self::signed)
    }

    fn arithmetic(&mut self, operators: [(&'static str, char); 2], operand: Rule) -> Parsed {
        let position = self.position();
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some((_, operator)) = operators.into_iter().find(|(symbol, _)| self.take(symbol))
        {
            rest.push((operator, self.typed(operand, Type::Number)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Expression::Arithmetic(Box::new(of_type(first, Type::Number, position)?), rest))
    }

    fn signed(&mut self) -> Parsed {
        let Some((_, sign)) =
            [("+", '+'), ("-", '-')].into_iter().find(|(symbol, _)| self.is_at(symbol))
        else {
            return self.value();
        };
        let operand = self.nested(|parser| parser.typed(Self::signed, Type::Number))?;
        Ok(Expression::Arithmetic(
            Box::new(Expression::Literal(Literal::Integer(0))),
            vec![(sign, operand)],
        ))
    }

    fn value(&mut self) -> Parsed {
        if self.is_at("(") {
            let inner = self.nested(Self::disjunction)?;
            return self.expect(")").map(|()| inner);
        }
        match self.tokens.next_if(|(token, _)| matches!(token, Token::Identifier(_))) {
            Some((Token::Identifier(name), _)) => Ok(Expression::Identifier(name)),
            _ => self.literal().map(Expression::Literal),
        }
    }

    fn literal(&mut self) -> Parsed<Literal> {
        match self.tokens.next_if(|(token, _)| matches!(token, Token::Literal(_))) {
            Some((Token::Literal(literal), _)) => Ok(literal),
            _ => Err(syntax_error("expected a value", self.position())),
        }
    }

    fn string(&mut self) -> Parsed<Box<str>> {
        let position = self.position();
        match self.literal() {
            Ok(Literal::Text(text)) => Ok(text),
            _ => Err(syntax_error("expected a string in single quotes", position)),
        }
    }

    /// Skips the token that opens a level, and parses what is within.
    fn nested(&mut self, rule: Rule) -> Parsed {
        if self.depth == self.max_depth {
            return Err(syntax_error(
                &format!("more than {} levels of nesting", self.max_depth),
                self.position(),
            ));
        }
        self.tokens.next();
        self.depth += 1;
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    fn typed(&mut self, rule: Rule, expected: Type) -> Parsed {
        let position = self.position();
        of_type(rule(self)?, expected, position)
    }

    fn position(&mut self) -> usize {
        self.tokens.peek().map_or(0, |(_, position)| *position)
    }

    fn is_at(&mut self, fixed: &'static str) -> bool {
        self.tokens.peek().is_some_and(|(token, _)| *token == Token::Fixed(fixed))
    }

    fn take(&mut self, fixed: &'static str) -> bool {
        self.tokens.next_if(|(token, _)| *token == Token::Fixed(fixed)).is_some()
    }

    fn expect(&mut self, fixed: &'static str) -> Parsed<()> {
        if self.take(fixed) {
            Ok(())
        } else {
            Err(syntax_error(&format!("expected {fixed}"), self.position()))
        }
    }
}

/// An identifier's type is known only from each message.
fn type_of(expression: &Expression) -> Option<Type> {
    match expression {
        Expression::Identifier(_) => None,
        Expression::Literal(Literal::Text(_)) => Some(Type::Text),
        Expression::Literal(Literal::Integer(_) | Literal::Float(_))
        | Expression::Arithmetic(..) => Some(Type::Number),
        _ => Some(Type::Condition),
    }
}

fn of_type(expression: Expression, expected: Type, position: usize) -> Parsed {
    let found = type_of(&expression).unwrap_or(expected);
    let problem = ["expected a condition", "expected a number", "expected text"][expected as usize];
    if found == expected { Ok(expression) } else { Err(syntax_error(problem, position)) }
}

fn syntax_error(problem: &str, position: usize) -> SyntaxError {
    SyntaxError { problem: problem.to_owned(), position }
}
