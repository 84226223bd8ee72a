//! JSON paths: `[lax|strict] $` and then names, positions, slices, `*`, `..` and simple filters.

use std::cmp::Ordering;

use super::tree::Node;

pub struct Path {
    pub is_lax: bool,
    steps: Vec<Step>,
}

enum Step {
    Member(String),
    /// Negative positions count from the end.
    Positions(Vec<i64>),
    Slice(Option<i64>, Option<i64>),
    Children,
    /// The node and all below it.
    Descendants,
    /// `[?(@.path)]`, or `[?(@.path < literal)]` with the orderings that pass.
    Filter(Vec<Step>, Option<(&'static [Ordering], Node)>),
}

impl Path {
    pub fn parse(text: &str) -> Option<Self> {
        let (mode, steps) = text.trim().split_once('$')?;
        let is_lax = mode.trim().eq_ignore_ascii_case("lax");
        (is_lax || mode.is_empty() || mode.trim().eq_ignore_ascii_case("strict")).then_some(())?;
        Some(Self { is_lax, steps: parse_steps(steps)? })
    }

    /// The one node that a definite path names, or an array of all that any other path finds.
    pub fn find(&self, root: &Node) -> Option<Node> {
        let found = follow(&self.steps, root);
        let is_definite = |step: &Step| {
            matches!(step, Step::Member(_)) || matches!(step, Step::Positions(at) if at.len() == 1)
        };
        let definite = self.steps.iter().take_while(|step| is_definite(step)).count();
        if definite == self.steps.len() {
            return found.first().copied().cloned();
        }
        let starts_well = self.is_lax || !follow(&self.steps[..definite], root).is_empty();
        starts_well.then(|| Node::Array(found.into_iter().cloned().collect()))
    }
}

fn parse_steps(mut text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !text.is_empty() {
        if let Some(rest) = text.strip_prefix("..") {
            steps.push(Step::Descendants);
            text = if rest.starts_with('[') { rest } else { &text[1..] };
        }
        if let Some(rest) = text.strip_prefix('.').filter(|rest| !rest.starts_with('[')) {
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (!name.is_empty() && !name.contains(['(', ' '])).then_some(())?;
            steps.push(if name == "*" { Step::Children } else { Step::Member(name.to_owned()) });
            text = rest;
            continue;
        }
        let rest = text.trim_start_matches('.').strip_prefix('[')?;
        let closing = [("?(", ")]"), ("'", "']"), ("\"", "\"]")]
            .into_iter()
            .find(|(open, _)| rest.starts_with(open));
        let (open, close) = closing.unwrap_or(("", "]"));
        let (inside, rest) = rest[open.len()..].split_once(close)?;
        let bound = |text: &str| {
            if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) }
        };
        steps.push(match (open, inside.split_once(':')) {
            ("?(", _) => parse_filter(inside)?,
            ("", _) if inside.trim() == "*" => Step::Children,
            ("", Some((from, to))) => Step::Slice(bound(from)?, bound(to)?),
            ("", None) => Step::Positions(
                inside.split(',').map(|at| at.trim().parse().ok()).collect::<Option<_>>()?,
            ),
            _ => Step::Member(inside.to_owned()),
        });
        text = rest;
    }
    Some(steps)
}

fn parse_filter(text: &str) -> Option<Step> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Ordering]); 6] = [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ];
    let text = text.trim().strip_prefix('@').filter(|text| !text.contains("?("))?;
    let compared = OPERATORS
        .into_iter()
        .find_map(|(operator, passing)| Some((text.split_once(operator)?, passing)));
    let Some(((steps, literal), passing)) = compared else {
        return Some(Step::Filter(parse_steps(text)?, None));
    };
    Some(Step::Filter(
        parse_steps(steps.trim())?,
        Some((passing, Node::parse(&literal.replace('\'', "\""))?)),
    ))
}

fn compare(a: &Node, b: &Node) -> Option<Ordering> {
    match (a, b) {
        (Node::Number(a), Node::Number(b)) => a.parse::<f64>().ok()?.partial_cmp(&b.parse().ok()?),
        (Node::Text(a), Node::Text(b)) => Some(a.cmp(b)),
        _ => (a == b).then_some(Ordering::Equal),
    }
}

fn follow<'a>(steps: &[Step], root: &'a Node) -> Vec<&'a Node> {
    steps.iter().fold(vec![root], |nodes, step| {
        nodes.into_iter().flat_map(|node| apply(step, node)).collect()
    })
}

fn apply<'a>(step: &Step, node: &'a Node) -> Vec<&'a Node> {
    let items = if let Node::Array(items) = node { &items[..] } else { &[] };
    let index = |position: i64| if position < 0 { position + items.len() as i64 } else { position };
    match step {
        Step::Member(name) => node.member(name).into_iter().collect(),
        Step::Positions(positions) => {
            positions.iter().filter_map(|at| items.get(usize::try_from(index(*at)).ok()?)).collect()
        }
        Step::Slice(from, to) => items
            .iter()
            .take(to.map_or(i64::MAX, index).max(0) as usize)
            .skip(from.map_or(0, index).max(0) as usize)
            .collect(),
        Step::Children => node.children(),
        Step::Descendants => std::iter::once(node)
            .chain(node.children().into_iter().flat_map(|child| apply(step, child)))
            .collect(),
        Step::Filter(steps, test) => {
            let passes = |candidate: &&Node| match (follow(steps, candidate).first(), test) {
                (Some(value), Some((passing, literal))) => match compare(value, literal) {
                    Some(ordering) => passing.contains(&ordering),
                    None => !passing.contains(&Ordering::Equal) && passing.len() == 2,
                },
                (found, _) => found.is_some(),
            };
            if matches!(node, Node::Array(_)) { node.children() } else { vec![node] }
                .into_iter()
                .filter(passes)
                .collect()
        }
    }
}
