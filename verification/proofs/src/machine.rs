//! The state of a symbolic run through one function, and the goals that it meets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use syn::spanned::Spanned;

use crate::smt::{Expect, Goal, Script, Term, and, not};
use crate::source::{File, Program};
use crate::value::{Scalar, Value};

#[derive(Clone, PartialEq)]
pub struct Variable {
    pub name: String,
    pub value: Value,
    pub is_mutable: bool,
}

/// One way out of a function.
pub struct Exit {
    pub path: Term,
    pub result: Value,
    pub parameters: Vec<Variable>,
}

pub struct Frame<'a> {
    pub file: &'a File,
    pub owner: Option<&'a str>,
    /// Innermost last. The parameters come first.
    pub variables: Vec<Variable>,
    /// The parameters on entry.
    pub entry: Vec<Variable>,
    pub result: Option<Scalar>,
    pub exits: Vec<Exit>,
}

impl<'a> Frame<'a> {
    pub fn new(file: &'a File, owner: Option<&'a str>) -> Self {
        Self { file, owner, variables: vec![], entry: vec![], result: None, exits: vec![] }
    }
}

/// What becomes of a condition that the code must meet.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Prove,
    /// In a callee whose precondition holds. Its own proof covers the rest.
    Assume,
    /// In a contract, where numbers are unbounded.
    Ignore,
}

/// Gives the value of a term, for the comparison with compiled code. It gets the text
/// so far and the conditions met since it was last asked, and fails if one of them is false.
pub trait Oracle {
    fn value(&mut self, script: &mut Script, checks: Vec<Check>, term: &str) -> Result<String>;
}

pub struct Check {
    pub what: &'static str,
    pub term: Term,
}

pub struct Machine<'a> {
    pub program: &'a Program<'a>,
    pub script: Script,
    pub frame: Frame<'a>,
    /// The condition under which the run gets here.
    pub path: Term,
    pub mode: Mode,
    pub function: &'a str,
    pub goals: Vec<Goal>,
    /// The fixed but arbitrary value for which the function's `forall` clauses are proved.
    pub arbitrary: BTreeMap<Scalar, Value>,
    /// The calls in progress, and all that were made.
    pub stack: Vec<&'a str>,
    pub callees: BTreeSet<String>,
    /// With one, loops and calls are run, and contracts are left out.
    pub oracle: Option<&'a mut (dyn Oracle + 'a)>,
    pub checks: Vec<Check>,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program<'a>, frame: Frame<'a>, function: &'a str) -> Self {
        Self {
            program,
            script: Script::default(),
            frame,
            path: "true".into(),
            mode: Mode::Prove,
            function,
            goals: vec![],
            arbitrary: BTreeMap::new(),
            stack: vec![],
            callees: BTreeSet::new(),
            oracle: None,
            checks: vec![],
        }
    }

    pub fn refuse(&self, node: &impl Spanned, what: &str) -> anyhow::Error {
        self.frame.file.refuse(node, what)
    }

    pub fn scalar(&mut self, scalar: Scalar, term: Term) -> Value {
        Value::Scalar(scalar, self.script.define(scalar.sort(), term))
    }

    pub fn assume(&mut self, fact: &str) {
        self.script.assume(&format!("(=> {} {fact})", self.path));
    }

    /// Makes a goal of `claim`. Later goals may rely on it.
    pub fn check(&mut self, claim: &str, what: &'static str, node: &impl Spanned) {
        self.check_at(claim, what, |machine| machine.frame.file.place(node));
    }

    pub fn check_at(&mut self, claim: &str, what: &'static str, place: impl Fn(&Self) -> String) {
        if self.mode == Mode::Ignore || self.path == "false" || claim == "true" {
            return;
        }
        if self.oracle.is_some() {
            return self.checks.push(Check { what, term: format!("(=> {} {claim})", self.path) });
        }
        if self.mode == Mode::Prove {
            self.add_goal(&and(&self.path, &not(claim)), Expect::Unsat, what, place(self));
        }
        self.assume(claim);
    }

    /// Makes a goal of getting here at all, without which any claim would hold.
    pub fn check_reachable(&mut self, what: &str, node: &impl Spanned) {
        if self.mode == Mode::Prove && self.oracle.is_none() {
            self.add_goal(&self.path.clone(), Expect::Sat, what, self.frame.file.place(node));
        }
    }

    fn add_goal(&mut self, condition: &str, expect: Expect, what: &str, place: String) {
        self.goals.push(Goal {
            function: self.function.to_owned(),
            description: format!("{what}, at {place}"),
            script: format!("{}(assert {condition})\n", self.script.text),
            expect,
        });
    }

    pub fn restrict(&mut self, condition: &str) {
        self.path = self.script.define("Bool", and(&self.path, condition));
    }

    pub fn in_mode<R>(&mut self, mode: Mode, run: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.mode, mode);
        let result = run(self);
        self.mode = outer;
        result
    }

    /// Forgets the variables that `run` declares.
    pub fn scoped<R>(&mut self, run: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.frame.variables.len();
        let result = run(self);
        self.frame.variables.truncate(outer);
        result
    }

    pub fn bind(&mut self, name: &str, value: Value, is_mutable: bool) {
        self.frame.variables.push(Variable { name: name.to_owned(), value, is_mutable });
    }

    pub fn variable(&mut self, name: &syn::Ident) -> Option<&mut Value> {
        let mut variables = self.frame.variables.iter_mut();
        variables.rfind(|variable| *name == variable.name).map(|variable| &mut variable.value)
    }
}
