//! Turns each function and its contract into goals.
//!
//! A function proves its `forall` clauses for one fixed but arbitrary value. A caller may use them
//! for any value, and tries its own arbitrary one and each of its variables.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use syn::{Expr, Pat};

use crate::machine::{Frame, Machine, Mode, Variable};
use crate::smt::{Goal, Term};
use crate::source::{Definition, Function, Program};
use crate::value::{Scalar, Type, Value};

pub fn goals(program: &Program) -> Result<Vec<Goal>> {
    let mut goals = Vec::new();
    let mut callees = BTreeMap::new();
    for (file, definition) in program.definitions() {
        match definition {
            Definition::Function(function) => {
                let frame = Frame::new(file, function.owner.as_deref());
                let mut machine = Machine::new(program, frame, &function.name);
                machine.prove(function)?;
                goals.append(&mut machine.goals);
                callees.insert(function.name.clone(), machine.callees);
            }
            Definition::Constant(constant) => {
                let name = format!("{}::{}", file.module, constant.ident);
                let mut machine = Machine::new(program, Frame::new(file, None), &name);
                machine.constant(constant)?;
                goals.append(&mut machine.goals);
            }
            Definition::Struct(_) | Definition::Enum(_) => {}
        }
    }
    refuse_cycles(callees)?;
    Ok(goals)
}

/// A cycle of calls might not end, and a cycle of lemmas could prove anything.
fn refuse_cycles(mut callees: BTreeMap<String, BTreeSet<String>>) -> Result<()> {
    while !callees.is_empty() {
        let left: BTreeSet<_> = callees.keys().cloned().collect();
        callees.retain(|_, callees| !callees.is_disjoint(&left));
        if callees.len() == left.len() {
            bail!("can't translate recursion, among {left:?}");
        }
    }
    Ok(())
}

impl Machine<'_> {
    fn prove(&mut self, function: &Function) -> Result<()> {
        let parameters = self.parameters(function)?;
        let arguments = parameters.iter().map(|it| self.unknown(&it.of, &it.name)).collect();
        self.enter(function, arguments)?;
        for clause in &function.ensures {
            if let Some((name, scalar, _)) = self.quantifier(clause)? {
                self.arbitrary(scalar, &name);
            }
        }
        for clause in &function.requires {
            let fact = self.precondition(clause)?;
            self.assume(&fact);
        }
        if !function.requires.is_empty() {
            self.check_reachable("the preconditions can be met", &function.signature.ident);
        }
        for exit in self.run(function)? {
            self.path = exit.path;
            self.show_outcome(exit.result, exit.parameters);
            self.check_all(&function.ensures, "the postcondition holds")?;
        }
        Ok(())
    }

    /// An `ensures` sees `result`, the slices as they end, and the other parameters as they began.
    fn show_outcome(&mut self, result: Value, after: Vec<Variable>) {
        self.frame.variables = self.frame.entry.clone();
        for (variable, after) in self.frame.variables.iter_mut().zip(after) {
            if let Value::Slice(_) = after.value {
                *variable = after;
            }
        }
        self.bind("result", result, false);
    }

    /// Gives the result of a call, and its parameters afterwards.
    pub fn rely_on_contract(
        &mut self,
        function: &Function,
        callers: &[Variable],
    ) -> Result<(Value, Vec<Variable>)> {
        let mut after = self.frame.entry.clone();
        for variable in after.iter_mut().filter(|variable| variable.is_mutable) {
            if let Value::Slice(slice) = variable.value.clone() {
                variable.value = self.unknown_contents(slice.element, slice.length, &variable.name);
            }
        }
        let result =
            self.unknown(&self.result_type(function)?, &function.signature.ident.to_string());
        self.show_outcome(result.clone(), after.clone());
        let mut instances: Vec<_> = self.arbitrary.values().cloned().collect();
        instances.extend(callers.iter().map(|variable| variable.value.clone()));
        for clause in &function.ensures {
            let Some((name, scalar, body)) = self.quantifier(clause)? else {
                let fact = self.claim(clause)?;
                self.assume(&fact);
                continue;
            };
            for value in instances.iter().filter(|value| value.scalar() == Some(scalar)) {
                let fact = self.instance(&name, value.clone(), body)?;
                self.assume(&fact);
            }
        }
        Ok((result, after))
    }

    /// The variable, type and body of a `forall`.
    fn quantifier<'e>(&self, clause: &'e Expr) -> Result<Option<(String, Scalar, &'e Expr)>> {
        let Expr::Closure(closure) = clause else { return Ok(None) };
        if let [Pat::Type(input)] = closure.inputs.iter().collect::<Vec<_>>()[..]
            && let (Pat::Ident(name), Some(scalar)) =
                (&*input.pat, self.type_of(&input.ty)?.scalar())
        {
            return Ok(Some((name.ident.to_string(), scalar, &closure.body)));
        }
        Err(self.refuse(clause, "this quantifier"))
    }

    fn arbitrary(&mut self, scalar: Scalar, name: &str) -> Value {
        if !self.arbitrary.contains_key(&scalar) {
            let value = self.unknown(&Type::Scalar(scalar), name);
            self.arbitrary.insert(scalar, value);
        }
        self.arbitrary[&scalar].clone()
    }

    fn instance(&mut self, name: &str, value: Value, body: &Expr) -> Result<Term> {
        self.scoped(|machine| {
            machine.bind(name, value, false);
            machine.precondition(body)
        })
    }

    /// A clause without `forall`, which a precondition can't have.
    pub fn precondition(&mut self, clause: &Expr) -> Result<Term> {
        let (variables, exits) = (self.frame.variables.clone(), self.frame.exits.len());
        let term =
            self.in_mode(Mode::Ignore, |it| it.scoped(|it| it.term(clause, Scalar::Bool)))?;
        if self.frame.variables != variables || self.frame.exits.len() != exits {
            return Err(self.refuse(clause, "a clause with effects"));
        }
        Ok(term)
    }

    pub fn claim(&mut self, clause: &Expr) -> Result<Term> {
        let Some((name, scalar, body)) = self.quantifier(clause)? else {
            return self.precondition(clause);
        };
        let value = self.arbitrary(scalar, &name);
        self.instance(&name, value, body)
    }

    pub fn check_all(&mut self, clauses: &[Expr], what: &'static str) -> Result<()> {
        for clause in clauses {
            if self.path != "false" {
                let claim = self.claim(clause)?;
                self.check(&claim, what, clause);
            }
        }
        Ok(())
    }

    /// Evaluates with the parameters as they were on entry.
    pub fn old(&mut self, expression: &Expr) -> Result<Value> {
        let now = self.frame.variables.clone();
        self.frame.variables[..self.frame.entry.len()].clone_from_slice(&self.frame.entry);
        let value = self.plain(expression, None);
        self.frame.variables = now;
        value
    }

    /// `//@ use` calls a theorem, for what it ensures. Being a comment, it may change nothing.
    pub fn lemma(&mut self, call: &syn::ExprCall) -> Result<()> {
        let (variables, exits) = (self.frame.variables.clone(), self.frame.exits.len());
        self.call(call)?;
        if self.frame.variables != variables || self.frame.exits.len() != exits {
            return Err(self.refuse(call, "a lemma with effects"));
        }
        Ok(())
    }
}
