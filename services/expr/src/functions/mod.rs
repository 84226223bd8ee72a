//! The functions, a family to a file. A name that starts with `$` is the planner's own.

mod arithmetic;
mod collection;
mod conversion;
mod encoding;
mod json;
mod logic;
mod math;
mod printf;
mod regexp;
mod string;
pub mod time;
mod url;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::thread::LocalKey;

use crate::registry::Registry;

/// What every family needs.
mod prelude {
    pub use thawline_core::{Kind, Result, Type, Value, bail, error};

    pub use crate::compile::Site;
    pub use crate::registry::Param::*;
    pub use crate::registry::Returns::*;
    pub use crate::registry::{Body, Registry, any_nullable};
    pub use crate::{Expr, call};

    pub const STRING: Kind = Kind::STRING;

    pub fn int_or(args: &[Value], index: usize, default: i64) -> i64 {
        args.get(index).map_or(default, Value::int)
    }

    pub fn text_or<'a>(args: &'a [Value], index: usize, default: &'a str) -> &'a str {
        args.get(index).map_or(default, Value::text)
    }

    pub fn array_of(element: Type) -> Kind {
        Kind::Array(Box::new(element))
    }

    /// Refuses to build a value that no row should hold, before memory is spent on it.
    pub fn check_length(bytes: usize) -> Result<()> {
        const MAX_VALUE_BYTES: usize = 16 << 20;
        if bytes > MAX_VALUE_BYTES {
            bail!(BadRecord, "the result would be longer than {MAX_VALUE_BYTES} bytes");
        }
        Ok(())
    }
}

pub fn all() -> Registry {
    let mut registry = Registry::default();
    let families = [
        arithmetic::register,
        collection::register,
        conversion::register,
        encoding::register,
        json::register,
        logic::register,
        math::register,
        printf::register,
        regexp::register,
        string::register,
        time::register,
        url::register,
    ];
    families.into_iter().for_each(|register| register(&mut registry));
    registry
}

/// Parsed patterns of one thread. Most are constants, but any may come from a column.
type PatternCache<T> = RefCell<HashMap<String, Rc<T>>>;

fn cached<T>(
    cache: &'static LocalKey<PatternCache<T>>,
    text: &str,
    parse: impl FnOnce() -> T,
) -> Rc<T> {
    const CAPACITY: usize = 64;
    cache.with_borrow_mut(|cache| {
        if let Some(found) = cache.get(text) {
            return found.clone();
        }
        if cache.len() == CAPACITY {
            cache.clear();
        }
        cache.entry(text.to_owned()).or_insert(Rc::new(parse())).clone()
    })
}
