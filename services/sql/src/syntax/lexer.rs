//! Splits SQL into tokens that know their line and column.

use std::iter::Peekable;
use std::str::Chars;

use thawline_core::{Location, Result, error};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword or a plain name, as it was written.
    Word(String),
    QuotedName(String),
    Text(String),
    Number(String),
    Symbol(&'static str),
    Parameter(usize),
    /// The inside of `/*+ ... */`.
    Hint(String),
    End,
}

const SYMBOLS: [&str; 28] = [
    "<=", ">=", "<>", "!=", "=>", "||", "(", ")", "[", "]", ",", ".", ";", ":", "+", "-", "*", "/",
    "%", "=", "<", ">", "&", "|", "?", "^", "{", "}",
];

struct Lexer<'a> {
    chars: Peekable<Chars<'a>>,
    location: Location,
}

pub fn tokenize(sql: &str) -> Result<Vec<(Token, Location)>> {
    // A script saved on Windows must give the same string literals as a clean one.
    let sql = sql.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    let mut lexer =
        Lexer { chars: sql.chars().peekable(), location: Location { line: 1, column: 1 } };
    let mut tokens = Vec::new();
    loop {
        lexer.take_while(char::is_whitespace);
        let location = lexer.location;
        match lexer.token().map_err(|problem| error!(InvalidSql, "{problem}").at(location))? {
            Some(Token::End) => return Ok([tokens, vec![(Token::End, location)]].concat()),
            token => tokens.extend(token.map(|token| (token, location))),
        }
    }
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.chars.next()?;
        let Location { line, column } = self.location;
        self.location = if next == '\n' {
            Location { line: line + 1, column: 1 }
        } else {
            Location { line, column: column + 1 }
        };
        Some(next)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.chars.clone().take(text.len()).eq(text.chars());
        if found {
            text.chars().for_each(|_| _ = self.next());
        }
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.chars.peek().is_some_and(|c| wanted(*c)).then(|| self.next())?)
            .collect()
    }

    /// `None` after a comment.
    fn token(&mut self) -> Result<Option<Token>, String> {
        let mut ahead = self.chars.clone();
        let Some(first) = ahead.next() else { return Ok(Some(Token::End)) };
        let second_is_digit = ahead.next().is_some_and(|c| c.is_ascii_digit());
        Ok(Some(match first {
            _ if self.eat("--") || self.eat("//") => {
                self.take_while(|c| c != '\n');
                return Ok(None);
            }
            _ if self.eat("/*") => {
                let mut inside = String::new();
                while !self.eat("*/") {
                    inside.push(self.next().ok_or("this comment is never closed")?);
                }
                return Ok(inside.strip_prefix('+').map(|hint| Token::Hint(hint.to_owned())));
            }
            '\'' => Token::Text(self.quoted(first)?),
            '`' | '"' => Token::QuotedName(self.quoted(first)?),
            '$' if second_is_digit => {
                self.next();
                let number =
                    self.take_while(|c| c.is_ascii_digit()).parse::<u16>().ok().filter(|n| *n > 0);
                Token::Parameter(
                    usize::from(number.ok_or("parameters are numbered from $1 to $65535")?) - 1,
                )
            }
            _ if first.is_ascii_digit() || first == '.' && second_is_digit => {
                Token::Number(self.number())
            }
            _ if first.is_alphabetic() || matches!(first, '_' | '$') => {
                Token::Word(self.take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '$')))
            }
            '\u{2018}' | '\u{2019}' | '\u{201C}' | '\u{201D}' => {
                return Err("this is a typographic quote; use '".into());
            }
            _ => Token::Symbol(
                SYMBOLS
                    .into_iter()
                    .find(|symbol| self.eat(symbol))
                    .ok_or("this character has no meaning here")?,
            ),
        }))
    }

    fn quoted(&mut self, quote: char) -> Result<String, String> {
        self.next();
        let mut text = String::new();
        loop {
            text.push_str(&self.take_while(|c| c != quote));
            self.next().ok_or_else(|| format!("this {quote} is never closed"))?;
            if self.chars.peek() != Some(&quote) {
                return Ok(text);
            }
            text.extend(self.next());
        }
    }

    fn number(&mut self) -> String {
        let mut text = self.take_while(|c| c.is_ascii_digit() || c == '.');
        let ahead: Vec<_> = self.chars.clone().take(3).collect();
        if matches!(ahead[..], ['e' | 'E', '0'..='9', ..] | ['e' | 'E', '+' | '-', '0'..='9']) {
            text.extend([self.next(), self.next()].into_iter().flatten());
            text.push_str(&self.take_while(|c| c.is_ascii_digit()));
        }
        text
    }
}
