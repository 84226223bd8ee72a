//! Compiles a registry's schema, and finds the message that a record's indexes name.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};
use thawline_core::{Result, error};

use super::known;
use crate::registry::{Parsed, Sources};
use crate::wire;

const MAIN: &str = "<registered>.proto";

pub struct Schema {
    file: FileDescriptor,
    /// `None` for a schema that was registered in binary.
    text: Option<String>,
}

struct Files(Vec<(String, String)>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let given = self.0.iter().find(|(known, _)| known == name).map(|(_, text)| text.as_str());
        let Some(text) = given.or_else(|| known::source(name)) else {
            return GoogleFileResolver::new().open_file(name);
        };
        // Some registries give a schema back as it was registered: as text, or as a descriptor.
        let file = match BASE64_STANDARD.decode(text) {
            Ok(bytes) => {
                File::decode_file_descriptor_proto(&bytes[..]).map_err(protox::Error::new)?
            }
            Err(_) => File::from_source(name, text)?,
        };
        let mut descriptor = file.file_descriptor_proto().clone();
        descriptor.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(descriptor))
    }
}

impl Schema {
    pub fn parse(Sources { text, mut referenced }: Sources) -> Result<Parsed> {
        referenced.push((MAIN.to_owned(), text.clone()));
        let mut compiler = protox::Compiler::with_file_resolver(Files(referenced));
        compiler
            .open_file(MAIN)
            .map_err(|cause| error!(Unsupported, "it is not a Protobuf schema: {cause}"))?;
        let file = compiler.descriptor_pool().get_file_by_name(MAIN).expect("it was just compiled");
        Ok(Parsed::Protobuf(Self {
            file,
            text: BASE64_STANDARD.decode(&text).is_err().then_some(text),
        }))
    }

    /// Splits off the indexes that follow a schema's id.
    #[inline]
    pub fn take_indexes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
        let whole = *input;
        (0..wire::signed(input)?).try_for_each(|_| wire::varint(input).map(drop))?;
        Ok(&whole[..whole.len() - input.len()])
    }

    pub fn message(&self, mut indexes: &[u8]) -> Result<MessageDescriptor> {
        // Java counts only the messages that the text shows, and so not the entries of `map<K, V>`.
        let is_counted = |message: &MessageDescriptor| {
            !message.is_map_entry()
                || self
                    .text
                    .as_ref()
                    .is_none_or(|text| text.contains(&format!("message {}", message.name())))
        };
        let count = wire::signed(&mut indexes)?;
        let mut next = || wire::signed(&mut indexes).ok().map(|index| index as usize);
        let first =
            self.file.messages().nth(if count == 0 { 0 } else { next().unwrap_or(usize::MAX) });
        let found = first.and_then(|first| {
            (1..count)
                .try_fold(first, |outer, _| outer.child_messages().filter(is_counted).nth(next()?))
        });
        found.ok_or_else(|| error!(BadRecord, "the record names a message that its schema lacks"))
    }
}
