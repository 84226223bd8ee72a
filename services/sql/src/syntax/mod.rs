//! A recursive-descent parser for Flink's dialect. This file moves through the tokens; its siblings
//! hold the grammar.

pub mod ast;
mod call;
mod expression;
mod from;
mod lexer;
mod query;
mod statement;
mod time;
mod types;

use ast::Name;
use lexer::Token;
pub use query::MAX_GROUPING_SETS;
use thawline_core::{Error, Location, Result, error};

/// Parentheses, subqueries and chained operators each count one level.
const MAX_DEPTH: usize = 250;

/// Words that end an expression or a table, and so cannot be an alias without quotes.
const RESERVED: [&str; 51] = [
    "ALL",
    "AND",
    "AS",
    "ASC",
    "BETWEEN",
    "BY",
    "CASE",
    "CREATE",
    "CROSS",
    "DESC",
    "DISTINCT",
    "ELSE",
    "END",
    "ESCAPE",
    "EXCEPT",
    "FETCH",
    "FOR",
    "FROM",
    "FULL",
    "GROUP",
    "HAVING",
    "IN",
    "INNER",
    "INSERT",
    "INTERSECT",
    "INTO",
    "IS",
    "JOIN",
    "LATERAL",
    "LEFT",
    "LIKE",
    "LIMIT",
    "MATCH_RECOGNIZE",
    "MINUS",
    "NATURAL",
    "NOT",
    "OFFSET",
    "ON",
    "OR",
    "ORDER",
    "QUALIFY",
    "RIGHT",
    "SELECT",
    "TABLESAMPLE",
    "THEN",
    "UNION",
    "USING",
    "WHEN",
    "WHERE",
    "WINDOW",
    "WITH",
];

pub struct Parser {
    tokens: Vec<(Token, Location)>,
    next: usize,
    depth: usize,
    /// Options hold secrets, which a stray quote can turn into any kind of token.
    in_options: bool,
    /// Parentheses that were tried as a query and hold something else.
    non_queries: std::collections::HashSet<usize>,
    pub warnings: Vec<String>,
}

impl Parser {
    pub fn new(sql: &str) -> Result<Self> {
        Ok(Self {
            tokens: lexer::tokenize(sql)?,
            next: 0,
            depth: 0,
            in_options: false,
            non_queries: Default::default(),
            warnings: Vec::new(),
        })
    }

    fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)].0
    }

    fn location(&self) -> Location {
        self.tokens[self.next].1
    }

    fn advance(&mut self) -> Token {
        let token = self.peek(0).clone();
        self.next += usize::from(token != Token::End);
        token
    }

    fn is_at(&self, ahead: usize, text: &str) -> bool {
        match self.peek(ahead) {
            Token::Word(word) => word.eq_ignore_ascii_case(text),
            Token::Symbol(symbol) => *symbol == text,
            _ => false,
        }
    }

    /// Whether these keywords and symbols, separated by spaces, come next.
    fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, text)| self.is_at(ahead, text))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.sees(phrase);
        self.next += if found { phrase.split(' ').count() } else { 0 };
        found
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase.split(' ').try_for_each(|text| {
            if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
        })
    }

    fn expected(&self, wanted: &str) -> Error {
        let found = match self.peek(0) {
            Token::End => "the end".to_owned(),
            _ if self.in_options => "something else".to_owned(),
            Token::Word(text) | Token::QuotedName(text) | Token::Number(text) => {
                format!("`{text}`")
            }
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::Text(_) => "a string".to_owned(),
            Token::Parameter(_) => "a parameter".to_owned(),
            Token::Hint(_) => return self.unsupported("a hint in this place"),
        };
        error!(InvalidSql, "expected {wanted}, but found {found}").at(self.location())
    }

    fn unsupported(&self, what: &str) -> Error {
        error!(Unsupported, "{what} is not supported").at(self.location())
    }

    fn refuse_any(&self, phrases: &[&str]) -> Result<()> {
        phrases
            .iter()
            .find(|phrase| self.sees(phrase))
            .map_or(Ok(()), |phrase| Err(self.unsupported(phrase)))
    }

    /// The next word in upper case.
    fn keyword(&self) -> Option<String> {
        if let Token::Word(word) = self.peek(0) { Some(word.to_uppercase()) } else { None }
    }

    fn sees_name(&self) -> bool {
        matches!(self.peek(0), Token::QuotedName(_))
            || self.keyword().is_some_and(|word| !RESERVED.contains(&word.as_str()))
    }

    fn name(&mut self) -> Result<Name> {
        match self.keyword() {
            _ if self.sees_name() => self.any_name(),
            Some(word) => Err(self.expected("a name").with_hint(format!(
                "{word} is a keyword; write it in backticks to use it as a name."
            ))),
            None => Err(self.expected("a name")),
        }
    }

    /// A name in a place where no keyword could stand.
    fn any_name(&mut self) -> Result<Name> {
        let (Token::Word(text) | Token::QuotedName(text)) = self.peek(0).clone() else {
            return Err(self.expected("a name"));
        };
        let at = self.location();
        self.advance();
        Ok(Name { text, at })
    }

    fn text(&mut self) -> Result<Name> {
        let Token::Text(text) = self.peek(0).clone() else {
            return Err(self.expected("a string in single quotes"));
        };
        let at = self.location();
        self.advance();
        Ok(Name { text, at })
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let value = self.nested(inside)?;
        self.expect(")").map(|()| value)
    }

    fn names(&mut self) -> Result<Vec<Name>> {
        self.parenthesized(|parser| parser.list(Self::any_name))
    }

    /// What `parse` reads after `phrase`, if that comes next.
    fn after<T>(
        &mut self,
        phrase: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(phrase).then(|| parse(self)).transpose()
    }

    /// Goes back to the parenthesis at `start` if what failed as a query there merely begins with one.
    /// Remembering the verdict keeps nested retries from multiplying.
    fn retry_as_non_query(&mut self, start: usize, error: Error) -> Result<()> {
        let mut depth = 0;
        let inner_end = self.tokens[start + 1..self.next].iter().position(|(token, _)| {
            depth +=
                i32::from(*token == Token::Symbol("(")) - i32::from(*token == Token::Symbol(")"));
            depth == 0
        });
        if inner_end.is_none_or(|length| length == 0 || start + length + 2 != self.next) {
            return Err(error);
        }
        self.non_queries.insert(start);
        self.next = start;
        Ok(())
    }

    /// Counts one more level of the tree, until the enclosing [`Self::nested`] ends.
    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(error!(
                LimitExceeded,
                "the SQL is nested more than {MAX_DEPTH} levels deep"
            )
            .at(self.location())
            .with_hint("Split the expression or query into views."));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        let value = self.deepen().and_then(|()| parse(self));
        self.depth = depth;
        value
    }
}
