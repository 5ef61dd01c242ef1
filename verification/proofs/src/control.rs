//! Statements, branches, patterns and loops. Both sides of a branch are run, and then joined.

use anyhow::Result;
use syn::{Expr, Pat, Stmt};

use crate::expressions::text;
use crate::machine::{Exit, Machine, Mode};
use crate::smt::{Term, and, not};
use crate::source::{Definition, clauses};
use crate::value::{Scalar, Type, Value};

impl Machine<'_> {
    pub fn block(&mut self, block: &syn::Block, wanted: Option<Scalar>) -> Result<Value> {
        // An item would be in scope even before its line, and in code that is never reached.
        if let Some(item) = block.stmts.iter().find(|it| matches!(it, Stmt::Item(_))) {
            return Err(self.refuse(item, "an item in a block"));
        }
        self.scoped(|machine| {
            let mut value = Value::UNIT;
            for (index, statement) in block.stmts.iter().enumerate() {
                value = machine
                    .statement(statement, wanted.filter(|_| index + 1 == block.stmts.len()))?;
                if machine.path == "false" {
                    return Ok(Value::Never);
                }
            }
            Ok(value)
        })
    }

    fn statement(&mut self, statement: &Stmt, wanted: Option<Scalar>) -> Result<Value> {
        match statement {
            Stmt::Expr(expression, None) => return self.plain(expression, wanted),
            Stmt::Expr(expression, Some(_)) => drop(self.plain(expression, None)?),
            Stmt::Local(syn::Local { pat, init: Some(init), .. }) => {
                let (pattern, wanted) = match pat {
                    Pat::Type(typed) => (&*typed.pat, self.plain_type(&typed.ty)?.scalar()),
                    pattern => (pattern, None),
                };
                let value = self.plain(&init.expr, wanted)?;
                if self.path == "false" {
                    return Ok(Value::Never);
                }
                if let Some((_, otherwise)) = &init.diverge {
                    self.branch(
                        |machine| machine.pattern(pattern, value.clone()),
                        |_| Ok(Value::Never),
                        |machine| machine.plain(otherwise, None),
                    )?;
                }
                self.pattern(pattern, value)?;
            }
            Stmt::Macro(call) if call.mac.path.is_ident("assert") => {
                let claim = call.mac.parse_body().map_err(|_| self.refuse(call, "a message"))?;
                self.check_reachable("the assertion can be reached", call);
                let claim = self.term(&claim, Scalar::Bool)?;
                self.check(&claim, "the assertion holds", call);
            }
            Stmt::Macro(call) if call.mac.path.is_ident("lemma") => {
                if self.oracle.is_none() && self.mode != Mode::Ignore {
                    self.lemma(&call.mac.parse_body()?)?;
                }
            }
            _ => return Err(self.refuse(statement, "this statement")),
        }
        Ok(Value::UNIT)
    }

    /// The variables that `condition` binds are in scope in `then` alone.
    pub fn branch(
        &mut self,
        condition: impl FnOnce(&mut Self) -> Result<Term>,
        then: impl FnOnce(&mut Self) -> Result<Value>,
        otherwise: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let outer = self.frame.variables.len();
        let condition = condition(self)?;
        let (path, variables) = (self.path.clone(), self.frame.variables[..outer].to_vec());

        self.restrict(&condition);
        let first_start = self.path.clone();
        let first = if self.path == "false" { Value::Never } else { then(self)? };
        let first_end = std::mem::replace(&mut self.path, path.clone());
        let mut first_variables = std::mem::replace(&mut self.frame.variables, variables);
        first_variables.truncate(outer);

        self.restrict(&not(&condition));
        let second_start = self.path.clone();
        let second = if self.path == "false" { Value::Never } else { otherwise(self)? };

        if first_end == "false" {
            return Ok(second);
        }
        if self.path == "false" {
            (self.path, self.frame.variables) = (first_end, first_variables);
            return Ok(first);
        }
        self.path = if first_end == first_start && self.path == second_start {
            path
        } else {
            self.script.define("Bool", format!("(or {first_end} {})", self.path))
        };
        for (index, variable) in first_variables.into_iter().enumerate() {
            let other = self.frame.variables[index].value.clone();
            self.frame.variables[index].value = self.choose(&condition, variable.value, other)?;
        }
        self.choose(&condition, first, second)
    }

    pub fn conditional(&mut self, it: &syn::ExprIf, wanted: Option<Scalar>) -> Result<Value> {
        self.branch(
            |machine| machine.term(&it.cond, Scalar::Bool),
            |machine| machine.block(&it.then_branch, wanted),
            |machine| match &it.else_branch {
                Some((_, otherwise)) => machine.plain(otherwise, wanted),
                None => Ok(Value::UNIT),
            },
        )
    }

    pub fn arms(
        &mut self,
        value: &Value,
        arms: &[syn::Arm],
        wanted: Option<Scalar>,
    ) -> Result<Value> {
        // rustc has checked that some arm matches.
        let Some((arm, rest)) = arms.split_first() else { return Ok(Value::Never) };
        self.branch(
            |machine| {
                let matches = machine.pattern(&arm.pat, value.clone())?;
                let guard = arm.guard.as_ref().map(|guard| &*guard.1);
                guard.map_or(Ok(matches.clone()), |guard| machine.both(&matches, guard, true))
            },
            |machine| machine.plain(&arm.body, wanted),
            |machine| machine.arms(value, rest, wanted),
        )
    }

    /// Binds the pattern's variables, and gives the condition under which it matches.
    pub fn pattern(&mut self, pattern: &Pat, value: Value) -> Result<Term> {
        let file = self.frame.file;
        let refusal = || file.refuse(pattern, "this pattern");
        let (mut matches, patterns, values) = match (pattern, value) {
            (Pat::Wild(_), _) => return Ok("true".into()),
            (Pat::Ident(it), value) if it.by_ref.is_none() && it.subpat.is_none() => {
                let name = it.ident.to_string();
                let item = self.program.find(file, &name);
                if name == "None" {
                    return value.equals(self.path_value(&it.ident.clone().into())?);
                }
                // Whether it binds or compares would depend on the imports.
                if name.starts_with(char::is_uppercase)
                    || matches!(item, Some((_, Definition::Constant(_))))
                {
                    return Err(refusal());
                }
                self.bind(&name, value, it.mutability.is_some());
                return Ok("true".into());
            }
            (Pat::Path(it), value) => return value.equals(self.path_value(&it.path)?),
            (Pat::Tuple(it), Value::Struct(_, fields)) => {
                ("true".into(), &it.elems, fields.into_iter().map(|field| field.1).collect())
            }
            (Pat::TupleStruct(it), Value::Enum(tag, mut variants)) => {
                let (number, _) = self.variant(&it.path).ok_or_else(refusal)?;
                let Some(fields) = variants.remove(&number) else { return Ok("false".into()) };
                (format!("(= {tag} {number})"), &it.elems, fields)
            }
            _ => return Err(refusal()),
        };
        if patterns.len() != values.len() {
            return Err(refusal());
        }
        for (pattern, value) in patterns.iter().zip(values) {
            matches = and(&matches, &self.pattern(pattern, value)?);
        }
        Ok(matches)
    }

    pub fn leave(&mut self, result: Value) -> Value {
        let path = std::mem::replace(&mut self.path, "false".into());
        if path != "false" {
            let parameters = self.frame.variables[..self.frame.entry.len()].to_vec();
            self.frame.exits.push(Exit { path, result, parameters });
        }
        Value::Never
    }

    /// One round from any state that meets the invariants must restore them and lower the measure.
    pub fn repeat(&mut self, it: &syn::ExprWhile) -> Result<Value> {
        if self.oracle.is_some() {
            return self.unroll(it);
        }
        let invariants = clauses(self.frame.file, &it.attrs, "invariant")?;
        let [measure] = &clauses(self.frame.file, &it.attrs, "decreases")?[..] else {
            return Err(self.refuse(&it.while_token, "a loop without one `decreases`"));
        };
        let measure_now = |machine: &mut Self| {
            machine.in_mode(Mode::Ignore, |machine| machine.term(measure, Scalar::Usize))
        };
        self.check_all(&invariants, "the invariant holds at first")?;
        self.forget(it)?;
        for invariant in &invariants {
            let fact = self.claim(invariant)?;
            self.assume(&fact);
        }
        let before = measure_now(self)?;
        self.branch(
            |machine| machine.term(&it.cond, Scalar::Bool),
            |machine| {
                machine.check_reachable("the loop can be entered", &it.while_token);
                machine.block(&it.body, None)?;
                machine.check_all(&invariants, "the invariant is kept")?;
                let after = measure_now(machine)?;
                machine.check(
                    &format!("(and (<= 0 {before}) (< {after} {before}))"),
                    "the loop ends",
                    measure,
                );
                machine.path = "false".into();
                Ok(Value::Never)
            },
            |_| Ok(Value::UNIT),
        )
    }

    /// Makes an unknown of everything that is mutable, whether the loop changes it or not.
    fn forget(&mut self, it: &syn::ExprWhile) -> Result<()> {
        // Its variables would hide those that the invariants mean.
        if text(&it.cond).contains("let ") {
            return Err(self.refuse(&it.cond, "`while let`"));
        }
        for index in 0..self.frame.variables.len() {
            let variable = self.frame.variables[index].clone();
            let name = &variable.name;
            self.frame.variables[index].value = match variable.value {
                _ if !variable.is_mutable => continue,
                Value::Scalar(scalar, _) if scalar != Scalar::Untyped => {
                    self.unknown(&Type::Scalar(scalar), name)
                }
                Value::Slice(slice) => self.unknown_contents(slice.element, slice.length, name),
                _ => {
                    let what = format!(
                        "a loop while `{name}` is mutable, and not a number of stated type"
                    );
                    return Err(self.refuse(&it.while_token, &what));
                }
            };
        }
        Ok(())
    }

    fn unroll(&mut self, it: &syn::ExprWhile) -> Result<Value> {
        loop {
            let condition = self.term(&it.cond, Scalar::Bool)?;
            if self.ask(&and(&self.path, &condition))? == "false" {
                return Ok(Value::UNIT);
            }
            self.block(&it.body, None)?;
        }
    }

    pub fn ask(&mut self, term: &str) -> Result<String> {
        let checks = std::mem::take(&mut self.checks);
        self.oracle.as_mut().expect("a run with known inputs").value(&mut self.script, checks, term)
    }

    /// `known && expression`, or `known && !expression`. The expression runs only if `known` holds,
    /// and may change nothing.
    pub fn both(&mut self, known: &str, expression: &Expr, sense: bool) -> Result<Term> {
        if known == "false" {
            return Ok(known.into());
        }
        let (path, variables) = (self.path.clone(), self.frame.variables.clone());
        let exits = self.frame.exits.len();
        self.restrict(known);
        let term = self.term(expression, Scalar::Bool)?;
        if self.frame.exits.len() != exits || !self.frame.variables.starts_with(&variables) {
            return Err(self.refuse(expression, "a condition with effects"));
        }
        self.path = path;
        Ok(and(known, &if sense { term } else { not(&term) }))
    }
}
