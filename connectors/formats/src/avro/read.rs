//! Reads records of one writer's schema into builders, by a plan that is made once.

use std::sync::Arc;

use thawline_core::column::Builder;
use thawline_core::{Kind, Result, Type, bail, decimal, error};

use super::schema::{Leaf, Meaning, Node, Schema, bytes, choice, items};
use crate::part::{Envelope, Root};
use crate::registry::SchemaId;
use crate::target::{Scalar, Target, push_map};
use crate::wire;

enum Plan {
    Leaf(Leaf, Kind),
    Enum(Vec<String>, Kind),
    Union(Vec<Plan>),
    /// With whether an item may be null.
    Array(Box<Plan>, bool),
    /// The key's type, the value, and where entries wait to be sorted.
    Map(Kind, Box<Plan>, Builder),
    Row(Vec<Member>, Vec<Target>),
    /// Only a record that takes this branch is bad.
    Mismatch(String),
}

enum Member {
    Skip(usize),
    Read(String, usize, Plan),
}

type Branches = Vec<Option<Vec<Member>>>;

pub struct Reader {
    schema: Arc<Schema>,
    targets: Vec<Target>,
    /// For each [`Root`], the members of each of its branches. `None` for one that is no record.
    roots: [Option<(bool, Branches)>; 3],
}

fn members(schema: &Schema, fields: &[(Vec<String>, usize)], targets: &[Target]) -> Vec<Member> {
    let names: Vec<_> =
        fields.iter().filter_map(|(names, _)| names.first()).map(String::as_str).collect();
    let mut taken = Vec::new();
    let member = |(own, node): &(Vec<String>, usize)| {
        let mut spellings = own
            .iter()
            .enumerate()
            .filter(|(index, alias)| *index == 0 || !names.contains(&alias.as_str()));
        match spellings.find_map(|(_, name)| Target::find(targets, name, &names)) {
            Some(Target { name, ty, builder: Some(builder) }) if !taken.contains(builder) => {
                taken.push(*builder);
                Member::Read(name.clone(), *builder, Plan::new(schema, *node, ty))
            }
            _ => Member::Skip(*node),
        }
    };
    fields.iter().map(member).collect()
}

fn read_members(
    schema: &Schema,
    members: &mut [Member],
    input: &mut &[u8],
    builders: &mut [Builder],
) -> Result<()> {
    members.iter_mut().try_for_each(|member| match member {
        Member::Skip(node) => schema.skip(*node, input, 0),
        Member::Read(name, builder, plan) => plan
            .read(schema, input, &mut builders[*builder])
            .map_err(|error| error.context(format!("field `{name}`"))),
    })
}

impl Plan {
    fn new(schema: &Schema, node: usize, ty: &Type) -> Self {
        let kind = &ty.kind;
        match (&schema.nodes[node], kind, kind.entry()) {
            (Node::Leaf(leaf), ..) if !kind.is_nested() || matches!(leaf, Leaf::Null) => {
                Self::Leaf(*leaf, kind.clone())
            }
            (Node::Enum(symbols), ..) if !kind.is_nested() => {
                Self::Enum(symbols.clone(), kind.clone())
            }
            (Node::Union(branches), ..) => {
                Self::Union(branches.iter().map(|branch| Self::new(schema, *branch, ty)).collect())
            }
            (Node::Array(item), Kind::Array(element), _) => {
                Self::Array(Self::new(schema, *item, element).into(), element.nullable)
            }
            (Node::Map(node), _, Some((key, value))) => {
                let entries = Builder::new(&kind.item().expect("a map has entries").kind);
                Self::Map(key.kind, Self::new(schema, *node, &value).into(), entries)
            }
            (Node::Record(fields), Kind::Row(declared), _) => {
                let targets = Target::of_row(declared);
                Self::Row(members(schema, fields, &targets), targets)
            }
            (node, ..) => {
                let found = match node {
                    Node::Array(_) => "an array",
                    Node::Map(_) => "a map",
                    Node::Record(_) => "a record",
                    _ => "a single value",
                };
                Self::Mismatch(format!("{found} is not a valid {kind}"))
            }
        }
    }

    fn read(&mut self, schema: &Schema, input: &mut &[u8], builder: &mut Builder) -> Result<()> {
        match self {
            Self::Leaf(leaf, kind) => return read_leaf(*leaf, kind, input, builder),
            Self::Enum(symbols, kind) => {
                return Scalar::Text(symbols[choice(input, symbols.len())?].as_bytes())
                    .push(kind, builder);
            }
            Self::Union(branches) => {
                let branch = choice(input, branches.len())?;
                return branches[branch].read(schema, input, builder);
            }
            Self::Array(item, nullable) => items(input, |input| {
                let elements = &mut builder.children()[0];
                item.read(schema, input, elements)?;
                if !*nullable && elements.is_null(elements.rows() - 1) {
                    bail!(BadRecord, "an element is null, but declared NOT NULL");
                }
                Ok(())
            })?,
            Self::Map(key, value, entries) => {
                entries.truncate(0);
                items(input, |input| {
                    Scalar::Text(bytes(input, None)?).push(key, &mut entries.children()[0])?;
                    value
                        .read(schema, input, &mut entries.children()[1])
                        .map(|()| entries.close_nested())
                })?;
                return push_map(entries, builder);
            }
            Self::Row(members, targets) => {
                let row = builder.rows();
                read_members(schema, members, input, builder.children())?;
                Target::complete(targets, builder.children(), row, false)?;
            }
            Self::Mismatch(problem) => bail!(BadRecord, "{problem}"),
        }
        builder.close_nested();
        Ok(())
    }
}

#[inline]
fn read_leaf(leaf: Leaf, kind: &Kind, input: &mut &[u8], builder: &mut Builder) -> Result<()> {
    let scalar = match leaf {
        Leaf::Null => {
            builder.push_null();
            return Ok(());
        }
        Leaf::Bool => Scalar::Bool(wire::fixed(input)? != [0]),
        Leaf::Float => Scalar::Float(f32::from_le_bytes(wire::fixed(input)?)),
        Leaf::Double => Scalar::Double(f64::from_le_bytes(wire::fixed(input)?)),
        Leaf::Long(Meaning::Moment(nanos)) => Scalar::Moment(wire::signed(input)?, nanos),
        Leaf::Long(Meaning::TimeOfDay(nanos)) => Scalar::TimeOfDay(wire::signed(input)?, nanos),
        Leaf::Long(_) => Scalar::Int(wire::signed(input)?),
        Leaf::Bytes(length, Meaning::Text) => Scalar::Text(bytes(input, length)?),
        Leaf::Bytes(length, Meaning::Decimal(scale)) if !kind.is_binary() => {
            let unscaled = decimal::from_bytes(bytes(input, length)?);
            Scalar::Decimal(
                unscaled.ok_or_else(|| error!(BadRecord, "the decimal has more than 38 digits"))?,
                scale,
            )
        }
        Leaf::Bytes(Some(16), Meaning::Uuid) if kind.is_text() => {
            let text = SchemaId::Guid(u128::from_be_bytes(wire::fixed(input)?)).to_string();
            return Scalar::Text(text.as_bytes()).push(kind, builder);
        }
        Leaf::Bytes(length, _) => Scalar::Bytes(bytes(input, length)?),
    };
    scalar.push(kind, builder)
}

impl Reader {
    pub fn new(schema: Arc<Schema>, targets: &[Target]) -> Self {
        Self { schema, targets: targets.to_vec(), roots: Default::default() }
    }

    fn field(&self, name: &str) -> Option<usize> {
        let Node::Record(fields) = &self.schema.nodes[self.schema.root] else { return None };
        fields
            .iter()
            .find(|(names, _)| names.first().is_some_and(|own| own == name))
            .map(|(_, node)| *node)
    }

    fn plan(&self, root: Root) -> (bool, Vec<Option<Vec<Member>>>) {
        let schema = &self.schema;
        let node = root.name().and_then(|name| self.field(name)).unwrap_or(schema.root);
        let branch = |node: &usize| match (&schema.nodes[*node], &self.targets[..]) {
            (Node::Record(fields), targets) => Some(members(schema, fields, targets)),
            // A key is often a bare string or number.
            (_, [Target { name, ty, builder }]) => {
                Some(vec![builder.map_or(Member::Skip(*node), |builder| {
                    Member::Read(name.clone(), builder, Plan::new(schema, *node, ty))
                })])
            }
            _ => None,
        };
        match &schema.nodes[node] {
            Node::Union(branches) => (true, branches.iter().map(branch).collect()),
            _ => (false, vec![branch(&node)]),
        }
    }

    pub fn read(&mut self, root: Root, mut input: &[u8], builders: &mut [Builder]) -> Result<()> {
        if self.roots[root as usize].is_none() {
            self.roots[root as usize] = Some(self.plan(root));
        }
        let (is_union, branches) = self.roots[root as usize].as_mut().expect("it was just planned");
        let branch = if *is_union { choice(&mut input, branches.len())? } else { 0 };
        let members = branches[branch]
            .as_mut()
            .ok_or_else(|| error!(BadRecord, "the value is not an Avro record"))?;
        read_members(&self.schema, members, &mut input, builders)?;
        if input.is_empty() {
            Ok(())
        } else {
            bail!(BadRecord, "{} bytes follow the Avro value", input.len())
        }
    }

    pub fn split<'a>(&self, mut input: &'a [u8]) -> Result<Envelope<'a>> {
        let (schema, mut envelope) = (&self.schema, Envelope::default());
        let Node::Record(fields) = &schema.nodes[schema.root] else {
            bail!(BadRecord, "the value is not Debezium's envelope")
        };
        for (names, node) in fields {
            let (whole, mut inside) = (input, input);
            schema.skip(*node, &mut input, 0)?;
            let node = match &schema.nodes[*node] {
                Node::Union(branches) => branches[choice(&mut inside, branches.len())?],
                _ => *node,
            };
            let value = Some(&whole[..whole.len() - input.len()]);
            match (names.first().map(String::as_str), &schema.nodes[node]) {
                (Some("before"), Node::Record(_)) => envelope.before = value,
                (Some("after"), Node::Record(_)) => envelope.after = value,
                (Some("op"), Node::Leaf(Leaf::Bytes(length, _))) => {
                    envelope.op = Some(bytes(&mut inside, *length)?)
                }
                _ => {}
            }
        }
        Ok(envelope)
    }
}
