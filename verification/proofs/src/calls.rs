//! Calls. One to a function with a loop or an `ensures` tells the caller only the contract. Any
//! other is replaced by the function's body.

use anyhow::Result;
use syn::punctuated::Punctuated;
use syn::{Expr, FnArg, Pat, Token};

use crate::expressions::{name_of, text};
use crate::machine::{Exit, Frame, Machine, Mode, Variable};
use crate::source::{Definition, File, Function};
use crate::subset::has_loop;
use crate::value::{Scalar, Type, Value};

pub struct Parameter {
    pub name: String,
    pub of: Type,
    pub is_mutable: bool,
}

impl<'a> Machine<'a> {
    pub fn call(&mut self, call: &syn::ExprCall) -> Result<Value> {
        let file = self.frame.file;
        let refusal = || file.refuse(call, "this call");
        let Expr::Path(path) = &*call.func else { return Err(refusal()) };
        let is_contract = self.mode == Mode::Ignore;
        match (&*text(path), &call.args.iter().collect::<Vec<_>>()[..]) {
            ("old", [expression]) if is_contract => self.old(expression),
            ("count", [slices @ .., item]) if is_contract => {
                let (item, mut sum) = (self.term(item, Scalar::Generic)?, "(+ 0".to_owned());
                for slice in slices {
                    sum += &format!(" (select {} {item})", self.slice(slice)?.counts);
                }
                Ok(self.scalar(Scalar::Usize, sum + ")"))
            }
            ("core::mem::swap", [Expr::Reference(a), Expr::Reference(b)]) => {
                let (Expr::Index(a), Expr::Index(b)) = (&*a.expr, &*b.expr) else {
                    return Err(refusal());
                };
                let (in_a, in_b) = (self.index(a)?, self.index(b)?);
                let (from_a, from_b) = (self.element(a, &in_a)?, self.element(b, &in_b)?);
                self.set_element(a, &in_a, from_b)?;
                self.set_element(b, &in_b, from_a)?;
                Ok(Value::UNIT)
            }
            (_, arguments) => {
                if let Some((number, types)) = self.variant(&path.path) {
                    let fields = arguments.iter().zip(types).map(|(it, of)| self.plain(it, of));
                    return Ok(Value::variant(number, fields.collect::<Result<_>>()?));
                }
                let Some((file, Definition::Function(function))) = self.resolve(&path.path) else {
                    return Err(refusal());
                };
                self.invoke(file, function, None, &call.args, call)
            }
        }
    }

    pub fn method_call(&mut self, call: &syn::ExprMethodCall) -> Result<Value> {
        let receiver = self.evaluate(&call.receiver, None)?;
        match &receiver {
            Value::Slice(slice) if call.method == "len" => {
                Ok(Value::Scalar(Scalar::Usize, slice.length.clone()))
            }
            Value::Slice(slice) if call.method == "is_empty" => {
                Ok(self.scalar(Scalar::Bool, format!("(= {} 0)", slice.length)))
            }
            Value::Struct(name, _) => match self.program.get(name, &call.method.to_string()) {
                Some((file, Definition::Function(function))) => {
                    self.invoke(file, function, Some(receiver), &call.args, call)
                }
                _ => Err(self.refuse(&call.method, "this method")),
            },
            _ => {
                let argument = call.args.first().map(|it| self.plain(it, receiver.scalar()));
                self.number_method(receiver, argument.transpose()?, &call.method)
            }
        }
    }

    /// Read in the function's own frame.
    pub fn parameters(&self, function: &Function) -> Result<Vec<Parameter>> {
        let parameter = |input: &FnArg| {
            let (name, of, is_mutable) = match input {
                FnArg::Receiver(it) => ("self".into(), self.type_of(&it.ty)?, it.mutability),
                FnArg::Typed(it) => match &*it.pat {
                    Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => {
                        (name.ident.to_string(), self.type_of(&it.ty)?, name.mutability)
                    }
                    _ => return Err(self.refuse(input, "this parameter")),
                },
            };
            let is_mutable =
                is_mutable.is_some() || matches!(of, Type::Slice { is_mutable: true, .. });
            Ok(Parameter { name, of, is_mutable })
        };
        function.signature.inputs.iter().map(parameter).collect()
    }

    pub fn result_type(&self, function: &Function) -> Result<Type> {
        match &function.signature.output {
            syn::ReturnType::Default => Ok(Type::Struct(String::new(), vec![])),
            syn::ReturnType::Type(_, written) => self.plain_type(written),
        }
    }

    /// Binds the parameters, in the function's own frame.
    pub fn enter(&mut self, function: &Function, arguments: Vec<Value>) -> Result<()> {
        for (parameter, value) in self.parameters(function)?.into_iter().zip(arguments) {
            self.bind(&parameter.name, value, parameter.is_mutable);
        }
        self.frame.entry = self.frame.variables.clone();
        self.frame.result = self.result_type(function)?.scalar();
        Ok(())
    }

    /// Runs a body, and gives each way out of it.
    pub fn run(&mut self, function: &Function) -> Result<Vec<Exit>> {
        let result = self.block(&function.body, self.frame.result)?;
        self.leave(result);
        Ok(std::mem::take(&mut self.frame.exits))
    }

    /// Runs a body, and gives the result and the parameters of whichever way out is taken.
    pub fn run_joined(&mut self, function: &Function) -> Result<(Value, Vec<Variable>)> {
        let path = self.path.clone();
        let (mut result, mut parameters) = (Value::Never, self.frame.entry.clone());
        for parameter in &mut parameters {
            parameter.value = Value::Never;
        }
        for exit in self.run(function)?.into_iter().rev() {
            result = self.choose(&exit.path, exit.result, result)?;
            for (joined, one) in parameters.iter_mut().zip(exit.parameters) {
                joined.value = self.choose(&exit.path, one.value, joined.value.clone())?;
            }
        }
        self.path = path;
        Ok((result, parameters))
    }

    fn invoke(
        &mut self,
        file: &'a File,
        function: &'a Function,
        receiver: Option<Value>,
        expressions: &Punctuated<Expr, Token![,]>,
        call: &impl syn::spanned::Spanned,
    ) -> Result<Value> {
        let is_opaque =
            self.oracle.is_none() && (has_loop(&function.body) || !function.ensures.is_empty());
        if self.stack.contains(&&*function.name) {
            return Err(self.refuse(call, "recursion"));
        }
        if is_opaque && self.mode == Mode::Ignore {
            return Err(
                self.refuse(call, "a contract that calls a function with a loop or an `ensures`")
            );
        }
        self.callees.insert(function.name.clone());

        let mut frame = Frame::new(file, function.owner.as_deref());
        std::mem::swap(&mut self.frame, &mut frame);
        let parameters = self.parameters(function)?;
        std::mem::swap(&mut self.frame, &mut frame);
        let mut arguments = Vec::from_iter(receiver);
        let written = &parameters[arguments.len()..];
        if written.len() != expressions.len() {
            return Err(self.refuse(call, "a call with this many arguments"));
        }
        for (expression, parameter) in expressions.iter().zip(written) {
            arguments.push(self.evaluate(expression, parameter.of.scalar())?);
        }

        let caller = std::mem::replace(&mut self.frame, frame);
        self.stack.push(&function.name);
        self.enter(function, arguments)?;
        if self.oracle.is_none() && self.mode != Mode::Ignore {
            for clause in &function.requires {
                let claim = self.precondition(clause)?;
                let place = |_: &Self| {
                    format!("{}\n    of {}", caller.file.place(call), file.place(clause))
                };
                self.check_at(&claim, "the call meets the precondition", place);
            }
        }
        let (result, after) = if is_opaque {
            self.rely_on_contract(function, &caller.variables)?
        } else {
            let is_proved = self.mode == Mode::Prove && self.oracle.is_none();
            self.in_mode(if is_proved { Mode::Assume } else { self.mode }, |it| {
                it.run_joined(function)
            })?
        };
        self.stack.pop();
        self.frame = caller;

        let after = &after[after.len() - written.len()..];
        for ((expression, parameter), after) in expressions.iter().zip(written).zip(after) {
            if let Type::Slice { is_mutable: true, .. } = parameter.of {
                if self.mode == Mode::Ignore || name_of(expression).is_none() {
                    return Err(self.refuse(expression, "a change to this"));
                }
                *self.place(expression)? = after.value.clone();
            }
        }
        Ok(result)
    }
}
