//! One row of CSV in each record.

use csv_core::{QuoteStyle, WriterBuilder};
use thawline_core::column::Builder;
use thawline_core::options::Options;
use thawline_core::parse::{self, Excess};
use thawline_core::{Field, Kind, Result, Value, bail, error};

use crate::json_text;
use crate::target::Target;

#[derive(Clone)]
pub struct CsvOptions {
    delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    allows_comments: bool,
    item_delimiter: String,
    null: Option<String>,
    pub ignores_errors: bool,
}

impl CsvOptions {
    pub fn new<'a>(
        options: &mut Options,
        prefix: &str,
        mut kinds: impl Iterator<Item = &'a Kind>,
    ) -> Result<Self> {
        let is_flat = |kind: &&Kind| match kind {
            Kind::Array(element) => !element.kind.is_nested(),
            Kind::Row(fields) => fields.iter().all(|field| !field.ty.kind.is_nested()),
            _ => !kind.is_nested(),
        };
        if let Some(kind) = kinds.find(|kind| !is_flat(kind)) {
            bail!(Unsupported, "'csv' cannot hold {kind}");
        }
        let mut character = |key: &str| {
            let read = |setting: thawline_core::options::Setting| match setting.value.as_bytes() {
                [only] => Ok(*only),
                b"\\t" => Ok(b'\t'),
                [b'\\', b'u', b'0', b'0', ..]
                    if let Ok(code @ ..0x80) = u8::from_str_radix(&setting.value[4..], 16) =>
                {
                    Ok(code)
                }
                _ => Err(setting.invalid("must be one ASCII character")),
            };
            options.take(&format!("{prefix}.{key}")).map(read).transpose()
        };
        let (delimiter, quote, escape) = (
            character("field-delimiter")?,
            character("quote-character")?,
            character("escape-character")?,
        );
        let mut text =
            |key: &str| options.take(&format!("{prefix}.{key}")).map(|setting| setting.value);
        let (item_delimiter, null) =
            (text("array-element-delimiter").filter(|text| !text.is_empty()), text("null-literal"));
        let mut flag = |key: &str| options.take_flag(&format!("{prefix}.{key}"));
        Ok(Self {
            delimiter: delimiter.unwrap_or(b','),
            quote: (!flag("disable-quote-character")?).then_some(quote.unwrap_or(b'"')),
            allows_comments: flag("allow-comments")?,
            ignores_errors: flag("ignore-parse-errors")?,
            item_delimiter: item_delimiter.unwrap_or(";".to_owned()),
            escape,
            null,
        })
    }

    /// Whether the record holds no row.
    pub fn is_blank(&self, record: &[u8]) -> bool {
        let text = record.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(record);
        text.iter().all(|byte| byte.is_ascii_whitespace() && *byte != self.delimiter)
            || self.allows_comments && text.trim_ascii_start().starts_with(b"#")
    }

    fn value<'a>(&self, text: &'a str, kind: &Kind) -> Result<Value<'a>> {
        let parts = || text.split(self.item_delimiter.as_str());
        match kind {
            _ if self.null.as_deref() == Some(text) => Ok(Value::Null),
            _ if text.trim().is_empty() && !kind.is_text() => Ok(Value::Null),
            Kind::Array(element) => parts().map(|part| self.value(part, &element.kind)).collect(),
            Kind::Row(fields) if parts().count() == fields.len() => parts()
                .zip(fields)
                .map(|(part, field)| self.value(part, &field.ty.kind))
                .collect::<Result<_>>()
                .map(Value::Row),
            _ => parse::scalar(
                text,
                kind,
                if kind.is_temporal() { Excess::Drop } else { Excess::Refuse },
            ),
        }
    }

    fn text(&self, value: &Value, kind: &Kind) -> String {
        match (value, kind) {
            (Value::Null, _) => self.null.clone().unwrap_or_default(),
            (_, Kind::Array(element)) => value
                .items()
                .iter()
                .map(|item| self.text(item, &element.kind))
                .collect::<Vec<_>>()
                .join(&self.item_delimiter),
            (_, Kind::Row(fields)) => value
                .items()
                .iter()
                .zip(fields)
                .map(|(item, field)| self.text(item, &field.ty.kind))
                .collect::<Vec<_>>()
                .join(&self.item_delimiter),
            _ => json_text::scalar(value, kind, false),
        }
    }

    pub fn write(&self, row: &Value, fields: &[Field], out: &mut Vec<u8>) -> Result<()> {
        let mut writer = WriterBuilder::new();
        writer
            .delimiter(self.delimiter)
            .quote(self.quote.unwrap_or(b'"'))
            .comment(self.allows_comments.then_some(b'#'));
        let writer = writer.quote_style(QuoteStyle::Necessary).build();
        for (index, (value, field)) in row.items().iter().zip(fields).enumerate() {
            let text = self.text(value, &field.ty.kind);
            let is_special = writer.should_quote(text.as_bytes())
                || self.escape.is_some_and(|escape| text.as_bytes().contains(&escape));
            out.extend((index > 0).then_some(self.delimiter));
            match self.quote {
                Some(quote) if is_special || text.is_empty() && !value.is_null() => {
                    out.push(quote);
                    text.bytes().for_each(|byte| {
                        out.extend(std::iter::repeat_n(
                            byte,
                            1 + usize::from(byte == quote || Some(byte) == self.escape),
                        ))
                    });
                    out.push(quote);
                }
                None if text.bytes().any(|byte| [self.delimiter, b'\n', b'\r'].contains(&byte)) => {
                    bail!(
                        BadRecord,
                        "field `{}` holds a delimiter or a line break, and quotes are disabled",
                        field.name
                    )
                }
                _ => out.extend_from_slice(text.as_bytes()),
            }
        }
        Ok(())
    }
}

pub struct Reader {
    pub options: CsvOptions,
    fields: Vec<u8>,
    ends: Vec<usize>,
}

impl Reader {
    pub fn new(options: &CsvOptions) -> Self {
        Self { options: options.clone(), fields: Vec::new(), ends: Vec::new() }
    }

    /// Gives the number of fields. The csv crates honour an escape only within quotes, unlike Flink.
    fn split(&mut self, record: &[u8]) -> Result<usize> {
        let Self { options: CsvOptions { delimiter, quote, escape, .. }, fields, ends } = self;
        let record = record.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(record);
        let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
        let mut bytes = record.iter().copied().skip_while(is_break).peekable();
        let (mut is_quoted, mut is_first) = (false, true);
        fields.clear();
        ends.clear();
        while let Some(byte) = bytes.next() {
            let starts_field = std::mem::take(&mut is_first);
            match byte {
                _ if Some(byte) == *quote && is_quoted && bytes.next_if_eq(&byte).is_some() => {
                    fields.push(byte)
                }
                _ if Some(byte) == *quote && (is_quoted || starts_field) => is_quoted = !is_quoted,
                _ if Some(byte) == *escape => fields.push(match bytes.next() {
                    Some(b'0') => 0,
                    Some(b'n') => b'\n',
                    Some(b'r') => b'\r',
                    Some(b't') => b'\t',
                    Some(other) => other,
                    None => bail!(BadRecord, "the CSV ends in an escape character"),
                }),
                _ if is_quoted => fields.push(byte),
                _ if byte == *delimiter => {
                    ends.push(fields.len());
                    is_first = true;
                }
                _ if !is_break(&byte) => fields.push(byte),
                _ if bytes.all(|byte| byte.is_ascii_whitespace()) => {}
                _ => bail!(BadRecord, "the record holds more than one row of CSV"),
            }
        }
        if is_quoted {
            bail!(BadRecord, "the CSV has a quote that is never closed");
        }
        ends.push(fields.len());
        Ok(ends.len())
    }

    pub fn read(
        &mut self,
        record: &[u8],
        targets: &[Target],
        builders: &mut [Builder],
    ) -> Result<()> {
        let count = self.split(record)?;
        if count != targets.len() {
            bail!(BadRecord, "the CSV has {count} fields, and the table {}", targets.len());
        }
        for (index, Target { name, ty, builder }) in targets.iter().enumerate() {
            let Some(builder) = builder else { continue };
            let bytes = &self.fields
                [index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]];
            let text =
                str::from_utf8(bytes).map_err(|_| error!(BadRecord, "the text is not UTF-8"));
            match text.and_then(|text| self.options.value(text, &ty.kind)) {
                Ok(value) => builders[*builder].push(&value),
                Err(_) if self.options.ignores_errors => {}
                Err(error) => return Err(error.context(format!("field `{name}`"))),
            }
        }
        Ok(())
    }
}
