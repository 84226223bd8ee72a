//! The one error type. Its code tells a caller what to do; HTTP, MCP and a failed job's status all
//! show the same code, message and hint.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidSql,
    Unsupported,
    NotFound,
    NotReady,
    TooStale,
    SeamUnknown,
    SeamGap,
    TopicRecreated,
    HistoryMismatch,
    BadRecord,
    BadRequest,
    Conflict,
    Unauthorized,
    Forbidden,
    LimitExceeded,
    Overloaded,
    /// A service cannot be reached just now, or the disk is full. Jobs retry these.
    Unavailable,
    Storage,
    Cancelled,
    Internal,
}

impl Code {
    fn default_hint(self) -> &'static str {
        match self {
            Self::InvalidSql => "Correct the SQL at the place named. The dialect is Flink SQL.",
            Self::Unsupported => "docs/sql.md lists what is supported and what is refused.",
            Self::NotFound => "Check the spelling; names are case-sensitive.",
            Self::NotReady => "Try again once the job is live.",
            Self::TooStale => "Check the job's state and lag, then try again.",
            Self::SeamUnknown => {
                "Name the lake's position columns with 'history.partition-column' and \
                 'history.offset-column'."
            }
            Self::SeamGap => {
                "Bring the lake table up to the topic's earliest offset, then resume the job."
            }
            Self::TopicRecreated => {
                "Offsets of the old topic mean nothing in the new one. Delete the job and submit \
                 it again, with history that belongs to this topic."
            }
            Self::HistoryMismatch => "Declare each column with the lake's name and type.",
            Self::BadRecord => {
                "Change the script so that it accepts this record (a wider type, TRY_CAST or a \
                 filter), then submit it again."
            }
            Self::BadRequest => "/openapi.json describes every call.",
            Self::Conflict => "Look at the job's status first.",
            Self::Unauthorized => "Send a key as HTTP Basic or as `Bearer id:secret`.",
            Self::Forbidden => "Use a key whose role allows this.",
            Self::LimitExceeded => "Ask for less, or raise the limit in the configuration.",
            Self::Overloaded => "Try again shortly.",
            Self::Unavailable => "Check the address, the credentials and that the service is up.",
            Self::Storage => {
                "Check the data directory's disk and permissions, then resume the job."
            }
            Self::Cancelled => "The work was stopped on request.",
            Self::Internal => "This is a bug in Thawline. Please report it with the script.",
        }
    }
}

/// A place in a script; both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub code: Code,
    pub message: String,
    pub hint: String,
    #[serde(flatten)]
    pub location: Option<Location>,
}

/// Boxed, so that a `Result` on a hot path stays one word wide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<ErrorBody>);

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let hint = code.default_hint().to_owned();
        Self(Box::new(ErrorBody { code, message: message.into(), hint, location: None }))
    }

    pub fn disk_full(cause: impl fmt::Display) -> Self {
        Self::new(Code::Unavailable, format!("the disk is full: {cause}"))
            .with_hint("Free some space. Reads go on, and the job resumes by itself.")
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = hint.into();
        self
    }

    pub fn with_code(self, code: Code) -> Self {
        Self(Box::new(ErrorBody { code, hint: code.default_hint().to_owned(), ..*self.0 }))
    }

    /// Points at a place in the script, unless a more precise one is already known.
    pub fn at(mut self, location: Location) -> Self {
        self.0.location.get_or_insert(location);
        self
    }

    /// For options that did not come from a script.
    pub fn unplaced(mut self) -> Self {
        self.0.location = None;
        self
    }

    pub fn context(mut self, what: impl fmt::Display) -> Self {
        self.0.message = format!("{what}: {}", self.0.message);
        self
    }

    /// Hints at the known name that `given` is most likely a misspelling of.
    pub fn suggest<'a>(self, given: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let given = given.to_lowercase();
        let likeness = |name| (strsim::jaro_winkler(&given, &str::to_lowercase(name)), name);
        let known: Vec<_> = known.into_iter().take(10_000).map(likeness).collect();
        match known.iter().rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((likeness, name)) if *likeness > 0.75 => {
                self.with_hint(format!("Did you mean `{name}`?"))
            }
            Some(_) if known.len() <= 30 => {
                let names: Vec<_> = known.iter().map(|(_, name)| *name).collect();
                self.with_hint(format!("Choose from: {}.", names.join(", ")))
            }
            _ => self,
        }
    }

    pub fn map_text(mut self, change: impl Fn(&str) -> String) -> Self {
        self.0.message = change(&self.0.message);
        self.0.hint = change(&self.0.hint);
        self
    }
}

impl std::ops::Deref for Error {
    type Target = ErrorBody;

    fn deref(&self) -> &ErrorBody {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Location { line, column }) = self.location {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded => Self::disk_full(error),
            _ => Self::new(Code::Storage, error.to_string()),
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(Code::Internal, error.to_string())
    }
}

/// Makes an [`Error`] from a [`Code`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format!($($message)+))
    };
}

/// Returns early with [`error!`].
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error!($($arguments)+))
    };
}

/// Quotes a user's value in a message, cut so that a huge one cannot flood logs.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
