//! Matches a declared type with a field of the table's schema, once, by name. Files are then matched
//! by field id.

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Type as LakeType};
use thawline_core::{Field, Kind, Result, Type, bail, error};

use crate::constant::Constant;

#[derive(Clone)]
pub(crate) struct Shape {
    pub id: i32,
    pub name: String,
    pub ty: Type,
    pub primitive: Option<PrimitiveType>,
    /// What rows hold that are older than the field.
    pub default: Constant,
    /// A row's fields, a list's element, or a map's key and value.
    pub children: Vec<Shape>,
    /// Whether a string that is read as bytes stands for its UTF-8, rather than holding base64.
    pub is_verbatim: bool,
}

/// A column of the lake, possibly inside structs, and the type to read it as.
#[derive(Clone)]
pub struct Column {
    pub(crate) shape: Shape,
    /// How many structs lie around the column.
    pub(crate) depth: usize,
    /// Whether the file's statistics order values as the declared type does.
    pub(crate) has_usable_bounds: bool,
}

/// The field with exactly this name, or else the only one that differs from it in case.
pub(crate) fn find<'a>(fields: &'a [NestedFieldRef], name: &str) -> Option<&'a NestedFieldRef> {
    let mut alike = fields.iter().filter(|field| field.name.eq_ignore_ascii_case(name));
    fields
        .iter()
        .find(|field| field.name == name)
        .or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

/// The fields that a dotted path goes through. A name may itself contain dots.
pub(crate) fn follow<'a>(
    fields: &'a [NestedFieldRef],
    path: &str,
) -> Option<Vec<&'a NestedFieldRef>> {
    if let Some(field) = find(fields, path) {
        return Some(vec![field]);
    }
    let (first, rest) = path.split_once('.')?;
    let field = find(fields, first)?;
    let LakeType::Struct(inner) = &*field.field_type else { return None };
    Some([vec![field], follow(inner.fields(), rest)?].concat())
}

/// The structs around the field with `id`, and then the field.
pub(crate) fn path_to(fields: &[NestedFieldRef], id: i32) -> Option<Vec<&NestedFieldRef>> {
    fields.iter().find_map(|field| match &*field.field_type {
        _ if field.id == id => Some(vec![field]),
        LakeType::Struct(inner) => Some([vec![field], path_to(inner.fields(), id)?].concat()),
        _ => None,
    })
}

/// The SQL type that holds a field's values.
pub(crate) fn natural(field: &NestedFieldRef) -> Option<Type> {
    use PrimitiveType as Lake;
    let kind = match &*field.field_type {
        LakeType::Primitive(primitive) => match primitive {
            Lake::Boolean => Kind::Boolean,
            Lake::Int => Kind::Int,
            Lake::Long => Kind::BigInt,
            Lake::Float => Kind::Float,
            Lake::Double => Kind::Double,
            Lake::Decimal { precision, scale } => Kind::Decimal(*precision as u8, *scale as u8),
            Lake::Date => Kind::Date,
            Lake::Time => Kind::Time(3),
            Lake::Timestamp => Kind::Timestamp(6),
            Lake::Timestamptz => Kind::TimestampLtz(6),
            Lake::TimestampNs => Kind::Timestamp(9),
            Lake::TimestamptzNs => Kind::TimestampLtz(9),
            Lake::String | Lake::Uuid => Kind::STRING,
            Lake::Fixed(_) | Lake::Binary => Kind::BYTES,
        },
        LakeType::Struct(inner) => Kind::Row(
            inner
                .fields()
                .iter()
                .map(|field| Some(Field::new(&field.name, natural(field)?)))
                .collect::<Option<_>>()?,
        ),
        LakeType::List(list) => Kind::Array(natural(&list.element_field)?.into()),
        LakeType::Map(map) => {
            Kind::Map(natural(&map.key_field)?.into(), natural(&map.value_field)?.into())
        }
        LakeType::Variant(_) => return None,
    };
    Some(kind.or_null())
}

pub(crate) fn missing(fields: &[NestedFieldRef], name: &str) -> thawline_core::Error {
    error!(HistoryMismatch, "there is no column `{name}`")
        .suggest(name, fields.iter().map(|field| &*field.name))
}

/// Whether values convert, and if so whether they keep their order.
fn converts(from: &PrimitiveType, to: &Kind) -> Option<bool> {
    use PrimitiveType as Lake;
    let (fits, keeps_order) = match from {
        Lake::Boolean => (*to == Kind::Boolean, false),
        Lake::Int | Lake::Long => (to.is_numeric() || to.is_text(), to.as_decimal().is_some()),
        Lake::Decimal { .. } => (to.is_numeric(), to.as_decimal().is_some()),
        Lake::Float | Lake::Double => (to.is_numeric(), false),
        Lake::Date => (*to == Kind::Date || to.is_timestamp(), true),
        Lake::Time => (matches!(to, Kind::Time(_)), true),
        Lake::Timestamp | Lake::Timestamptz | Lake::TimestampNs | Lake::TimestamptzNs => {
            (to.is_timestamp(), true)
        }
        Lake::String => (!to.is_nested(), to.is_text()),
        Lake::Uuid => (to.is_text() || to.is_binary(), false),
        Lake::Fixed(_) | Lake::Binary => (to.is_binary(), false),
    };
    fits.then_some(keeps_order)
}

impl Shape {
    fn new(field: &NestedField, ty: &Type) -> Result<Self> {
        let children = match (&*field.field_type, &ty.kind, ty.kind.entry()) {
            (LakeType::Primitive(from), to, _) if converts(from, to).is_some() => Ok(Vec::new()),
            (LakeType::Struct(lake), Kind::Row(declared), _) => declared
                .iter()
                .map(|declared| {
                    Self::new(
                        find(lake.fields(), &declared.name)
                            .ok_or_else(|| missing(lake.fields(), &declared.name))?,
                        &declared.ty,
                    )
                })
                .collect(),
            (LakeType::List(list), Kind::Array(element), _) => {
                Self::new(&list.element_field, element).map(|element| vec![element])
            }
            (LakeType::Map(map), _, Some((key, value))) => {
                [Self::new(&map.key_field, &key), Self::new(&map.value_field, &value)]
                    .into_iter()
                    .collect()
            }
            (LakeType::Variant(_), ..) => {
                bail!(Unsupported, "column `{}` is a Variant, which is not supported", field.name)
            }
            (lake, declared, _) => {
                return Err(error!(
                    HistoryMismatch,
                    "column `{}` is {lake} in the lake, which cannot be read as {declared}",
                    field.name
                ));
            }
        };
        Ok(Self::with(
            field,
            ty.clone(),
            children.map_err(|error| error.context(format!("in `{}`", field.name)))?,
        ))
    }

    fn with(field: &NestedField, ty: Type, children: Vec<Self>) -> Self {
        Self {
            id: field.id,
            name: field.name.clone(),
            ty,
            primitive: field.field_type.as_primitive_type().cloned(),
            default: field.initial_default.as_ref().into(),
            children,
            is_verbatim: false,
        }
    }

    fn make_verbatim(&mut self) {
        self.is_verbatim = true;
        self.children.iter_mut().for_each(Self::make_verbatim);
    }
}

impl Column {
    /// Reads strings as their UTF-8 where bytes are wanted.
    pub fn verbatim(mut self) -> Self {
        self.shape.make_verbatim();
        self
    }

    pub fn kind(&self) -> &Kind {
        &self.shape.ty.kind
    }

    pub(crate) fn new(path: &[&NestedFieldRef], ty: &Type) -> Result<Self> {
        let (field, around) = path.split_last().expect("a path has a field");
        let wrap = |inner: Shape, outer: &&NestedFieldRef| {
            Shape::with(
                outer,
                Kind::Row(vec![Field::new(&inner.name, inner.ty.clone())]).or_null(),
                vec![inner],
            )
        };
        let keeps_order =
            field.field_type.as_primitive_type().and_then(|from| converts(from, &ty.kind))
                == Some(true);
        Ok(Self {
            shape: around.iter().rev().fold(Shape::new(field, ty)?, wrap),
            depth: around.len(),
            has_usable_bounds: keeps_order && around.is_empty(),
        })
    }
}
