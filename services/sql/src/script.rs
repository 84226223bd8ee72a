//! Plans a job's script.

use thawline_core::table::{CatalogDefinition, ChangeMode, TableDefinition};
use thawline_core::{Field, Location, Result, error};

use crate::bind::{Binder, Relation};
use crate::optimize::{find_ranges, lower, prune, push_filters};
use crate::plan::{Graph, NodeId, Plan, Rank, Sink, SortKey, Step, Store, View};
use crate::syntax::Parser;
use crate::syntax::ast::{self, Name, Statement};

pub struct Script {
    pub catalogs: Vec<CatalogDefinition>,
    pub tables: Vec<TableDefinition>,
    pub plan: Plan,
    pub warnings: Vec<String>,
}

/// A materialized view or an insert before it is optimized.
struct Served {
    name: Name,
    comment: Option<String>,
    relation: Relation,
    declared_key: Vec<usize>,
    indexes: Vec<Vec<usize>>,
    /// Set for an insert, whose name is its table's.
    sink: Option<ChangeMode>,
}

pub fn plan_script(sql: &str) -> Result<Script> {
    let (mut parser, mut binder) = (Parser::new(sql)?, Binder::default());
    let (mut catalogs, mut tables, mut served) =
        (Vec::<CatalogDefinition>::new(), Vec::new(), Vec::<Served>::new());
    let (mut warnings, mut declarations) = (Vec::new(), Vec::<ast::Table>::new());
    let taken = |name: &Name| error!(InvalidSql, "`{}` is defined twice", name.text).at(name.at);
    while let Some(statement) = parser.statement()? {
        let (name, relation) = match statement {
            Statement::Set(setting) => {
                warnings.extend(binder.settings.set(&setting, !served.is_empty())?);
                continue;
            }
            Statement::Catalog { name, .. }
                if catalogs.iter().any(|catalog| catalog.name == name.text) =>
            {
                return Err(taken(&name));
            }
            Statement::Catalog { name, options } => {
                catalogs.push(CatalogDefinition { name: name.text, options });
                continue;
            }
            Statement::Index { view, columns } => {
                add_index(&mut served, &view, &columns)?;
                continue;
            }
            Statement::Table(table) => {
                let (definition, relation) =
                    binder.table(&table).map_err(|error| error.at(table.name.at))?;
                let name = table.name.clone();
                tables.push(definition);
                declarations.push(table);
                (name, relation)
            }
            Statement::Insert(insert) => {
                served.push(bind_insert(&mut binder, &insert, &declarations, &tables)?);
                continue;
            }
            Statement::View(view) => {
                let relation = bind_view(&mut binder, &view)?;
                if view.is_materialized {
                    let declared_key = positions(&relation, &view.primary_key)?;
                    let (name, relation) = (view.name.clone(), relation.clone());
                    served.push(Served {
                        name,
                        comment: view.comment,
                        relation,
                        declared_key,
                        indexes: Vec::new(),
                        sink: None,
                    });
                }
                (view.name, relation)
            }
        };
        if binder.relations.insert(name.text.clone(), relation).is_some() {
            return Err(taken(&name));
        }
    }
    warnings.append(&mut parser.warnings);
    if served.is_empty() {
        return Err(error!(InvalidSql, "the script has no materialized view and no INSERT")
            .at(Location { line: 1, column: 1 })
            .with_hint(
                "Add CREATE MATERIALIZED VIEW name AS SELECT ...; only those are kept and served.",
            ));
    }
    Ok(Script { catalogs, tables, plan: optimize(binder, &served, &mut warnings)?, warnings })
}

fn positions(relation: &Relation, names: &[Name]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let position = relation.position(name)?;
        if positions.contains(&position) {
            return Err(error!(InvalidSql, "`{}` is listed twice", name.text).at(name.at));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn add_index(served: &mut [Served], view: &Name, columns: &[Name]) -> Result<()> {
    let Some(position) =
        served.iter().position(|served| served.name.text == view.text && served.sink.is_none())
    else {
        let names = served.iter().map(|served| served.name.text.as_str());
        return Err(error!(InvalidSql, "there is no materialized view `{}`", view.text)
            .at(view.at)
            .suggest(&view.text, names));
    };
    let columns = positions(&served[position].relation, columns)?;
    served[position].indexes.push(columns);
    Ok(())
}

fn bind_insert(
    binder: &mut Binder,
    insert: &ast::Insert,
    declarations: &[ast::Table],
    tables: &[TableDefinition],
) -> Result<Served> {
    let name = insert.table.clone();
    let sink =
        declarations.iter().zip(tables).find(|(_, table)| table.name == name.text).ok_or_else(
            || {
                error!(InvalidSql, "there is no table `{}`", name.text)
                    .at(name.at)
                    .suggest(&name.text, tables.iter().map(|table| &*table.name))
            },
        )?;
    let relation = binder.insert(insert, sink).map_err(|error| error.at(name.at))?;
    Ok(Served {
        name,
        comment: None,
        relation,
        declared_key: sink.1.primary_key.clone(),
        indexes: Vec::new(),
        sink: Some(sink.1.change_mode()),
    })
}

fn bind_view(binder: &mut Binder, view: &ast::View) -> Result<Relation> {
    let query = &view.query;
    let mut relation =
        if view.is_materialized { binder.result(query)? } else { binder.relation(query)? };
    let names: Vec<_> = view.columns.iter().map(|(name, _)| name.clone()).collect();
    relation.rename(&names, view.name.at)?;
    positions(&relation, &names)?;
    for (column, (_, comment)) in relation.columns.iter_mut().zip(&view.columns) {
        column.comment = comment.clone().or(column.comment.take());
    }
    Ok(relation)
}

fn optimize(binder: Binder, served: &[Served], warnings: &mut Vec<String>) -> Result<Plan> {
    let mut roots: Vec<_> = served.iter().map(|view| view.relation.node).collect();
    let mut graph = push_filters(&binder.graph, &mut roots)?;
    // Filters must reach the joins and ranks before these can be told apart, and can go further after.
    graph = push_filters(&lower(&graph, &mut roots)?, &mut roots)?;
    warnings.extend(binder.warnings.clone());
    for (root, view) in roots.iter_mut().zip(served) {
        if view.sink == Some(ChangeMode::Append) && graph[*root].is_updating {
            return Err(error!(Unsupported, "the query updates its rows, and `{}` can only be appended to", view.name.text)
                .at(view.name.at)
                .with_hint("Use 'connector' = 'upsert-kafka' with a PRIMARY KEY, or 'format' = 'debezium-json'."));
        }
        let keyed = enforce_key(&mut graph, *root, view, warnings)?;
        // Appended rows are published in the order of their arrival.
        let order = view.relation.order.clone().filter(|_| view.sink == Some(ChangeMode::Append));
        *root = graph.project(keyed, view.relation.exprs().into_iter().chain(order).collect())?;
    }
    let mut graph = prune(&graph, &mut roots)?;
    binder.check_refusals(&graph)?;
    let is_unbounded = |step: &Step| matches!(step.inner(), Step::Rank(Rank { limit: None, .. }));
    if graph.nodes.iter().any(|node| is_unbounded(&node.step)) {
        return Err(error!(
            Unsupported,
            "ROW_NUMBER is supported only for Top-N and deduplication, or by ascending event time"
        )
        .with_hint("Filter on it in the query around it, as in WHERE row_number <= 10."));
    }
    let (mut views, mut sinks) = (Vec::new(), Vec::new());
    for (root, view) in roots.iter().zip(served) {
        let (width, number) = (view.relation.columns.len(), sinks.len());
        let key = match view.sink {
            None => {
                views.push(store(&mut graph, *root, view)?);
                continue;
            }
            Some(ChangeMode::Append) => (width..graph.width(*root)).collect(),
            Some(_) => view.declared_key.clone(),
        };
        let step =
            Step::Publish { key, width, is_upsert: view.sink == Some(ChangeMode::Upsert), number };
        sinks.push(Sink { table: view.name.text.clone(), node: graph.add(step, &[*root])? });
    }
    let mut plan = Plan { nodes: graph.nodes, views, sinks, time_zone: binder.settings.time_zone };
    let zone = plan.zone();
    find_ranges(&mut plan.nodes, zone);
    Ok(plan)
}

/// Makes a declared key hold where the query does not: of the rows that share it, the latest shows.
fn enforce_key(
    graph: &mut Graph,
    root: NodeId,
    view: &Served,
    warnings: &mut Vec<String>,
) -> Result<NodeId> {
    let partition: Vec<_> =
        view.declared_key.iter().map(|column| graph[root].column(*column)).collect();
    if partition.is_empty() || graph[root].is_unique_on(&partition) {
        return Ok(root);
    }
    let list = |key: &[usize]| {
        let names: Option<Vec<_>> = key
            .iter()
            .map(|column| Some(view.relation.columns.get(*column)?.name.as_str()))
            .collect();
        names.map(|names| format!("({})", names.join(", ")))
    };
    warnings.push(format!(
        "The PRIMARY KEY {} of `{}` differs from the query's upsert key, which is {}. That costs a further shuffle and state for {}; \
         where rows share a key, the view shows the {}.",
        list(&view.declared_key).unwrap_or_default(),
        view.name.text,
        graph[root].unique_keys.iter().find_map(|key| list(key)).unwrap_or("none".to_owned()),
        if graph[root].is_updating { "every row of the query" } else { "one row per key" },
        if view.relation.order.is_some() { "latest" } else { "one with the smallest values" },
    ));
    let order = view
        .relation
        .order
        .iter()
        .map(|order| SortKey { descending: true, ..SortKey::ascending(order.clone()) })
        .collect();
    let payload = (0..graph.width(root)).collect();
    graph.add(
        Step::Rank(Rank {
            partition,
            order,
            limit: Some(1),
            payload,
            with_rank: false,
            has_one_sort_key: false,
            ttl_ms: None,
        }),
        &[root],
    )
}

fn store(graph: &mut Graph, root: NodeId, view: &Served) -> Result<View> {
    let columns = &view.relation.columns;
    let key = if view.declared_key.is_empty() {
        graph[root].unique_keys.first().cloned()
    } else {
        Some(view.declared_key.clone())
    };
    let identity = key.clone().unwrap_or_else(|| (0..columns.len()).collect());
    let mut stores: Vec<Store> = Vec::new();
    for indexed in std::iter::once(&Vec::new()).chain(&view.indexes) {
        let order: Vec<_> = indexed
            .iter()
            .chain(identity.iter().filter(|column| !indexed.contains(column)))
            .copied()
            .collect();
        // An index follows the view's own store, which knows the row that each change replaces.
        let input = stores.first().map_or(root, |store| store.node);
        let node = match stores.iter().find(|store| store.key == order) {
            Some(same) => same.node,
            None => {
                graph.add(Step::Store { key: order.clone(), is_unique: key.is_some() }, &[input])?
            }
        };
        graph.nodes[node]
            .fields
            .iter_mut()
            .zip(columns)
            .for_each(|(field, column)| field.name.clone_from(&column.name));
        stores.push(Store { node, indexed: indexed.clone(), key: order });
    }
    Ok(View {
        name: view.name.text.clone(),
        comment: view.comment.clone(),
        fields: columns
            .iter()
            .map(|column| Field::new(&column.name, column.expr.ty.clone()))
            .collect(),
        column_comments: columns.iter().map(|column| column.comment.clone()).collect(),
        key,
        stores,
    })
}
