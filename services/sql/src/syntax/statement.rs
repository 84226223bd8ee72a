//! The grammar of a script's statements.

use thawline_core::options::{Options, Setting};
use thawline_core::{Result, error};

use super::Parser;
use super::ast::{Insert, Name, Origin, Query, Statement, Table, TableColumn, View};
use super::lexer::Token;

impl Parser {
    /// `None` at the end of the script.
    pub fn statement(&mut self) -> Result<Option<Statement>> {
        // All of a script's inserts run together, so a statement set only groups them.
        while self
            .eat_any(&[";", "EXECUTE STATEMENT SET BEGIN", "BEGIN STATEMENT SET", "END", "EXECUTE"])
            .is_some()
        {}
        if *self.peek(0) == Token::End {
            return Ok(None);
        }
        if self.sees("SELECT") || self.sees("WITH") {
            return Err(error!(InvalidSql, "a query in a script needs a name")
                .at(self.location())
                .with_hint("Put CREATE MATERIALIZED VIEW name AS before it."));
        }
        self.refuse_any(&[
            "ADD",
            "ALTER",
            "CALL",
            "DELETE",
            "DESCRIBE",
            "DROP",
            "EXPLAIN",
            "INSERT OVERWRITE",
            "LOAD",
            "RESET",
            "SHOW",
            "UPDATE",
            "USE",
        ])?;
        let statement = match self.eat_any(&["SET", "INSERT INTO"]) {
            Some("SET") => Statement::Set(self.setting()?),
            Some(_) => Statement::Insert(self.insert()?),
            None => self.create()?,
        };
        if *self.peek(0) != Token::End {
            self.expect(";")?;
        }
        Ok(Some(statement))
    }

    /// The one query that a reader may send.
    pub fn only_query(&mut self) -> Result<Query> {
        if !self.sees_query(0) {
            return Err(self
                .expected("SELECT")
                .with_hint("Queries are read-only: send one SELECT."));
        }
        let query = self.query()?;
        while self.eat(";") {}
        if *self.peek(0) == Token::End {
            Ok(query)
        } else {
            Err(self.expected("the end of the query"))
        }
    }

    fn insert(&mut self) -> Result<Insert> {
        let table = self.name()?;
        self.refuse_any(&["PARTITION"])?;
        let columns =
            if self.sees("(") && !self.sees_query(0) { self.names()? } else { Vec::new() };
        let query = self.query()?;
        self.refuse_any(&["ON CONFLICT"]).map(|()| Insert { table, columns, query })
    }

    fn create(&mut self) -> Result<Statement> {
        self.expect("CREATE")?;
        self.eat_any(&["OR REPLACE", "OR ALTER"]);
        self.eat("TEMPORARY");
        self.refuse_any(&["DATABASE", "FUNCTION", "SYSTEM FUNCTION", "MODEL", "UNIQUE"])?;
        let what = self.eat_any(&[
            "CATALOG",
            "TABLE",
            "VIEW",
            "MATERIALIZED VIEW",
            "MATERIALIZED TABLE",
            "INDEX",
        ]);
        let what =
            what.ok_or_else(|| self.expected("CATALOG, TABLE, VIEW, MATERIALIZED VIEW or INDEX"))?;
        self.eat("IF NOT EXISTS");
        if what == "INDEX" {
            if !self.sees("ON") {
                self.name()?;
            }
            self.expect("ON")?;
            return Ok(Statement::Index { view: self.name()?, columns: self.names()? });
        }
        let name = self.name()?;
        if self.sees(".") {
            return Err(self
                .unsupported("a name with a catalog or database")
                .with_hint("A job is one namespace; use a plain name."));
        }
        match what {
            "CATALOG" => self
                .comment()
                .and_then(|_| Ok(Statement::Catalog { name, options: self.options()? })),
            "TABLE" => self.table(name).map(Statement::Table),
            _ => self.view(name, what != "VIEW").map(Statement::View),
        }
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.after("COMMENT", |parser| Ok(parser.text()?.text))
    }

    pub(super) fn setting(&mut self) -> Result<Setting> {
        self.in_options = true;
        let key = self.text()?;
        self.expect("=")?;
        let value = self.text()?.text;
        self.in_options = false;
        Ok(Setting { key: key.text, value, location: key.at })
    }

    fn options(&mut self) -> Result<Options> {
        let location = self.location();
        self.expect("WITH (")?;
        let mut settings = self.list(Self::setting)?;
        self.in_options = true;
        self.expect(")")?;
        self.in_options = false;
        settings.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some([_, repeated]) = settings.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(repeated.invalid("is given twice"));
        }
        Ok(Options::new(settings, location))
    }

    /// Reads `[CONSTRAINT name] PRIMARY KEY [(columns)] [NOT ENFORCED]` into `key`, if it comes next.
    fn primary_key(&mut self, key: &mut Vec<Name>, inline_column: Option<&Name>) -> Result<bool> {
        let at = self.location();
        self.after("CONSTRAINT", Self::name)?;
        self.refuse_any(&["UNIQUE (", "FOREIGN KEY"])?;
        if !self.eat("PRIMARY KEY") {
            return Ok(false);
        }
        if !key.is_empty() {
            return Err(error!(InvalidSql, "there is already a PRIMARY KEY").at(at));
        }
        *key = inline_column.map_or_else(|| self.names(), |column| Ok(vec![column.clone()]))?;
        self.eat("NOT ENFORCED");
        Ok(true)
    }

    fn table(&mut self, name: Name) -> Result<Table> {
        let (mut columns, mut primary_key, mut watermark) = (Vec::new(), Vec::new(), None);
        self.refuse_any(&["LIKE", "AS", "WITH"])?;
        self.expect("(")?;
        self.list(|parser| {
            if parser.eat("WATERMARK FOR") {
                let column = parser.any_name()?;
                parser.expect("AS")?;
                watermark = Some((column, parser.expression()?));
            } else if !parser.primary_key(&mut primary_key, None)? {
                let name = parser.any_name()?;
                let origin = parser.origin(&name)?;
                parser.primary_key(&mut primary_key, Some(&name))?;
                columns.push(TableColumn { name, origin, comment: parser.comment()? });
            }
            Ok(())
        })?;
        self.expect(")")?;
        self.comment()?;
        self.layout(&name)?;
        let options = self.options()?;
        self.refuse_any(&["LIKE", "AS"])?;
        Ok(Table { name, columns, primary_key, watermark, options })
    }

    fn origin(&mut self, name: &Name) -> Result<Origin> {
        if self.eat("AS") {
            return self.expression().map(Origin::Computed);
        }
        let ty = self.data_type()?;
        if !self.eat("METADATA") {
            return Ok(Origin::Record(ty));
        }
        let key = self.after("FROM", Self::text)?.unwrap_or_else(|| name.clone());
        Ok(Origin::Metadata { key, ty, is_virtual: self.eat("VIRTUAL") })
    }

    /// Clauses that tell a writer how to lay a table out.
    fn layout(&mut self, name: &Name) -> Result<()> {
        while let Some(clause) = self.eat_any(&["DISTRIBUTED", "PARTITIONED"]) {
            if self.eat("BY") {
                self.eat_any(&["HASH", "RANGE"]);
                self.names()?;
            }
            self.after("INTO", |parser| {
                parser.expression().and_then(|_| parser.expect("BUCKETS"))
            })?;
            self.warnings.push(format!(
                "{clause} on `{}` has no effect: it only lays out what Flink writes.",
                name.text
            ));
        }
        Ok(())
    }

    fn view(&mut self, name: Name, is_materialized: bool) -> Result<View> {
        let (mut columns, mut primary_key) = (Vec::new(), Vec::new());
        if self.eat("(") {
            self.list(|parser| {
                if !(is_materialized && parser.primary_key(&mut primary_key, None)?) {
                    columns.push((parser.any_name()?, parser.comment()?));
                }
                Ok(())
            })?;
            self.expect(")").map_err(|error| {
                error.with_hint(
                    "A view lists names, comments and its PRIMARY KEY; the query gives the types.",
                )
            })?;
        }
        let comment = self.comment()?;
        self.layout(&name)?;
        self.refuse_any(&["WITH"])?;
        if self.after("FRESHNESS =", Self::expression)?.is_some() {
            self.warnings.push(format!(
                "FRESHNESS on `{}` has no effect: every record is applied as it arrives.",
                name.text
            ));
        }
        self.refuse_any(&["REFRESH_MODE = FULL"])?;
        self.eat("REFRESH_MODE = CONTINUOUS");
        self.expect("AS")?;
        Ok(View { name, is_materialized, columns, primary_key, comment, query: self.query()? })
    }
}
