//! Reads messages of one type into builders, by a plan that is made once.

use prost_reflect::{FieldDescriptor, Kind as Declared, MessageDescriptor};
use thawline_core::column::Builder;
use thawline_core::{Kind, Result, Type, bail};

use super::known::{self, Known};
use crate::target::{Scalar, Target, push_map};
use crate::wire;

#[derive(Clone, Copy)]
pub enum Wire<'a> {
    /// A varint, or the bits of a number of fixed size.
    Number(u64),
    Bytes(&'a [u8]),
}

#[inline]
fn read_wire<'a>(wire_type: u64, input: &mut &'a [u8]) -> Result<Wire<'a>> {
    Ok(match wire_type {
        0 => Wire::Number(wire::varint(input)?),
        1 => Wire::Number(u64::from_le_bytes(wire::fixed(input)?)),
        2 => {
            Wire::Bytes(wire::varint(input).and_then(|length| wire::take(input, length as usize))?)
        }
        5 => Wire::Number(u32::from_le_bytes(wire::fixed(input)?).into()),
        3 | 4 => bail!(BadRecord, "the record holds a Protobuf group, which is not supported"),
        _ => return Err(wire::cut_short()),
    })
}

#[inline]
pub fn next_field<'a>(input: &mut &'a [u8]) -> Result<Option<(u64, Wire<'a>)>> {
    if input.is_empty() {
        return Ok(None);
    }
    let tag = wire::varint(input)?;
    read_wire(tag & 7, input).map(|value| Some((tag >> 3, value)))
}

/// How one value is read.
enum Single {
    Scalar(Declared, Kind),
    Known(Known, Kind),
    Wrapper(Box<Single>),
    Row(Message),
    Mismatch(String),
}

enum Shape {
    /// With whether an absent value is NULL rather than zero.
    One(Single, bool),
    List(Single),
    /// Entries wait in the builder to be sorted.
    Map(Message, Builder),
}

struct Member {
    number: u64,
    name: String,
    builder: usize,
    shape: Shape,
}

pub struct Message {
    members: Vec<Member>,
    targets: Vec<Target>,
}

impl Single {
    fn new(declared: Declared, kind: &Kind) -> Self {
        match (&declared, kind) {
            (Declared::Message(message), Kind::Row(fields)) => {
                Self::Row(Message::new(message, &Target::of_row(fields)))
            }
            _ if kind.is_nested() => {
                Self::Mismatch(format!("a single value is not a valid {kind}"))
            }
            (Declared::Message(message), _) => match (Known::of(message), message.get_field(1)) {
                (Some(known), _) => Self::Known(known, kind.clone()),
                (_, Some(inner)) if known::is_wrapper(message) => {
                    Self::Wrapper(Self::new(inner.kind(), kind).into())
                }
                _ => Self::Mismatch(format!("a {} is not a valid {kind}", message.full_name())),
            },
            _ => Self::Scalar(declared, kind.clone()),
        }
    }

    /// How its values lie in a packed list, if they can.
    fn packing(&self) -> Option<u64> {
        match self {
            Self::Scalar(Declared::String | Declared::Bytes, _) => None,
            Self::Scalar(Declared::Double | Declared::Fixed64 | Declared::Sfixed64, _) => Some(1),
            Self::Scalar(Declared::Float | Declared::Fixed32 | Declared::Sfixed32, _) => Some(5),
            Self::Scalar(..) => Some(0),
            _ => None,
        }
    }

    fn zero(&self) -> Wire<'static> {
        if self.packing().is_some() { Wire::Number(0) } else { Wire::Bytes(&[]) }
    }

    fn push(&mut self, value: Wire, builder: &mut Builder) -> Result<()> {
        match (self, value) {
            (Self::Scalar(declared, kind), _) => push_scalar(declared, value, kind, builder),
            (Self::Known(known, kind), Wire::Bytes(input)) => known.push(input, kind, builder),
            (Self::Wrapper(inner), Wire::Bytes(mut input)) => {
                let mut wrapped = inner.zero();
                while let Some((number, value)) = next_field(&mut input)? {
                    wrapped = if number == 1 { value } else { wrapped };
                }
                inner.push(wrapped, builder)
            }
            (Self::Row(message), Wire::Bytes(input)) => message.read_nested(input, builder),
            (Self::Mismatch(problem), _) => bail!(BadRecord, "{problem}"),
            _ => Err(wire::cut_short()),
        }
    }
}

#[inline]
fn push_scalar(declared: &Declared, value: Wire, kind: &Kind, builder: &mut Builder) -> Result<()> {
    let scalar = match (declared, value) {
        (Declared::String, Wire::Bytes(text)) => Scalar::Text(text),
        (Declared::Bytes, Wire::Bytes(bytes)) => Scalar::Bytes(bytes),
        (Declared::String | Declared::Bytes, _) | (_, Wire::Bytes(_)) => {
            return Err(wire::cut_short());
        }
        (_, Wire::Number(bits)) => match declared {
            Declared::Bool => Scalar::Bool(bits != 0),
            Declared::Double => Scalar::Double(f64::from_bits(bits)),
            Declared::Float => Scalar::Float(f32::from_bits(bits as u32)),
            Declared::Sint32 | Declared::Sint64 => Scalar::Int(wire::unzigzag(bits)),
            Declared::Int64 | Declared::Sfixed64 => Scalar::Int(bits as i64),
            Declared::Uint32 | Declared::Fixed32 => Scalar::Int((bits as u32).into()),
            Declared::Uint64 | Declared::Fixed64 => {
                i64::try_from(bits).map_or(Scalar::Decimal(bits.into(), 0), Scalar::Int)
            }
            Declared::Enum(symbols)
                if !kind.is_numeric()
                    && let Some(symbol) = symbols.get_value(bits as i32) =>
            {
                return Scalar::Text(symbol.name().as_bytes()).push(kind, builder);
            }
            _ => Scalar::Int((bits as i32).into()),
        },
    };
    scalar.push(kind, builder)
}

impl Shape {
    fn new(field: &FieldDescriptor, Type { kind, .. }: &Type) -> Self {
        match (field.kind(), kind, kind.item().map(|item| item.kind)) {
            (Declared::Message(entry), _, Some(Kind::Row(pair)))
                if kind.entry().is_some() && (field.is_map() || field.is_list()) =>
            {
                let mut message = Message::new(&entry, &Target::of_row(&pair));
                // An entry may leave out a key or a value that is zero.
                message.members.iter_mut().for_each(|member| {
                    if let Self::One(_, has_presence) = &mut member.shape {
                        *has_presence = false;
                    }
                });
                Self::Map(message, Builder::new(&Kind::Row(pair)))
            }
            (declared, Kind::Array(element), _) if field.is_list() || field.is_map() => {
                Self::List(Single::new(declared, &element.kind))
            }
            _ if field.is_list() || field.is_map() => {
                Self::One(Single::Mismatch(format!("a list or a map is not a valid {kind}")), true)
            }
            (declared, ..) => Self::One(Single::new(declared, kind), field.supports_presence()),
        }
    }

    fn read(&mut self, value: Wire, builder: &mut Builder, row: usize) -> Result<()> {
        match self {
            Self::One(single, _) => {
                if builder.rows() > row {
                    builder.truncate(row);
                }
                single.push(value, builder)
            }
            Self::List(single) => match (single.packing(), value) {
                (Some(wire_type), Wire::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        single
                            .push(read_wire(wire_type, &mut packed)?, &mut builder.children()[0])?;
                    }
                    Ok(())
                }
                _ => single.push(value, &mut builder.children()[0]),
            },
            Self::Map(entry, entries) => match value {
                Wire::Bytes(input) => entry.read_nested(input, entries),
                Wire::Number(_) => Err(wire::cut_short()),
            },
        }
    }

    fn finish(&mut self, builder: &mut Builder, row: usize) -> Result<()> {
        match self {
            Self::One(single, false) if builder.rows() == row => {
                single.push(single.zero(), builder)
            }
            Self::One(..) => Ok(()),
            Self::List(_) => {
                builder.close_nested();
                Ok(())
            }
            Self::Map(_, entries) => push_map(entries, builder),
        }
    }
}

impl Message {
    pub fn new(message: &MessageDescriptor, targets: &[Target]) -> Self {
        let (fields, mut members) = (message.fields().collect::<Vec<_>>(), Vec::<Member>::new());
        let names: Vec<_> = fields.iter().map(FieldDescriptor::name).collect();
        for field in &fields {
            if let Some(Target { name, ty, builder: Some(builder) }) =
                Target::find(targets, field.name(), &names)
                && members.iter().all(|member| member.builder != *builder)
            {
                members.push(Member {
                    number: field.number().into(),
                    name: name.clone(),
                    builder: *builder,
                    shape: Shape::new(field, ty),
                });
            }
        }
        members.sort_by_key(|member| member.number);
        Self { members, targets: targets.to_vec() }
    }

    /// Leaves the fields that are NULL unfilled.
    pub fn read(&mut self, mut input: &[u8], builders: &mut [Builder], row: usize) -> Result<()> {
        for member in &mut self.members {
            if let Shape::Map(_, entries) = &mut member.shape {
                entries.truncate(0);
            }
        }
        let in_field =
            |name: &str, error: thawline_core::Error| error.context(format!("field `{name}`"));
        while let Some((number, value)) = next_field(&mut input)? {
            if let Ok(index) = self.members.binary_search_by_key(&number, |member| member.number) {
                let Member { name, builder, shape, .. } = &mut self.members[index];
                shape
                    .read(value, &mut builders[*builder], row)
                    .map_err(|error| in_field(name, error))?;
            }
        }
        self.members.iter_mut().try_for_each(|Member { name, builder, shape, .. }| {
            shape.finish(&mut builders[*builder], row).map_err(|error| in_field(name, error))
        })
    }

    fn read_nested(&mut self, input: &[u8], builder: &mut Builder) -> Result<()> {
        let row = builder.rows();
        self.read(input, builder.children(), row)?;
        Target::complete(&self.targets, builder.children(), row, false)
            .map(|()| builder.close_nested())
    }
}
