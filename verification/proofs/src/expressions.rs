//! Expressions that give or change values.

use anyhow::Result;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Lit, UnOp};

use crate::machine::{Frame, Machine, Mode};
use crate::smt::{Term, not};
use crate::source::{Definition, File};
use crate::value::{NONE, SOME, Scalar, Slice, Type, Value};

pub fn text(node: &impl Spanned) -> String {
    node.span().source_text().unwrap_or_default()
}

pub fn name_of(expression: &Expr) -> Option<&syn::Ident> {
    if let Expr::Path(path) = expression { path.path.get_ident() } else { None }
}

impl<'a> Machine<'a> {
    /// `wanted` is the type that rustc gives the expression, if its place shows that.
    pub fn evaluate(&mut self, expression: &Expr, wanted: Option<Scalar>) -> Result<Value> {
        let file = self.frame.file;
        let refusal = || file.refuse(expression, "this expression");
        let value = match expression {
            Expr::Paren(inner) => self.evaluate(&inner.expr, wanted)?,
            Expr::Lit(literal) => match &literal.lit {
                Lit::Bool(it) => Value::Scalar(Scalar::Bool, it.value.to_string()),
                Lit::Int(it) => {
                    let scalar = match it.suffix() {
                        "" => wanted.unwrap_or(Scalar::Untyped),
                        suffix => Scalar::named(suffix).ok_or_else(refusal)?,
                    };
                    self.in_range(scalar, it.base10_digits().into(), "no overflow", it)?
                }
                _ => return Err(refusal()),
            },
            Expr::Path(path) if path.qself.is_none() => self.path_value(&path.path)?,
            Expr::Unary(unary) => match (unary.op, self.evaluate(&unary.expr, wanted)?) {
                (UnOp::Not(_), Value::Scalar(Scalar::Bool, a)) => {
                    self.scalar(Scalar::Bool, not(&a))
                }
                (UnOp::Not(_), Value::Scalar(Scalar::U64, a)) => {
                    self.scalar(Scalar::U64, format!("(bvnot {a})"))
                }
                _ => return Err(refusal()),
            },
            Expr::Binary(binary) => self.binary(binary, wanted)?,
            Expr::Assign(assign) => self.assign(&assign.left, None, &assign.right)?,
            Expr::Cast(cast) => {
                let (value, to) = (self.evaluate(&cast.expr, None)?, self.type_of(&cast.ty)?);
                self.cast(value, to.scalar()).ok_or_else(refusal)?
            }
            Expr::Index(_) | Expr::Field(_) => self.read(expression)?,
            Expr::Tuple(tuple) => {
                let fields = tuple.elems.iter().enumerate();
                let fields =
                    fields.map(|(index, it)| Ok((index.to_string(), self.plain(it, None)?)));
                Value::Struct(String::new(), fields.collect::<Result<_>>()?)
            }
            Expr::Struct(literal) if literal.rest.is_none() => self.structure(literal)?,
            Expr::Call(call) => self.call(call)?,
            Expr::MethodCall(call) => self.method_call(call)?,
            Expr::Block(block) if block.label.is_none() => self.block(&block.block, wanted)?,
            Expr::If(it) => self.conditional(it, wanted)?,
            Expr::Let(it) => {
                let value = self.plain(&it.expr, None)?;
                let matches = self.pattern(&it.pat, value)?;
                self.scalar(Scalar::Bool, matches)
            }
            Expr::Match(it) => {
                let value = self.plain(&it.expr, None)?;
                self.arms(&value, &it.arms, wanted)?
            }
            Expr::While(it) if it.label.is_none() => self.repeat(it)?,
            Expr::Return(it) => {
                let result = it.expr.as_ref().map(|it| self.plain(it, self.frame.result));
                self.leave(result.unwrap_or(Ok(Value::UNIT))?)
            }
            Expr::Try(it) => {
                let Value::Enum(tag, mut variants) = self.plain(&it.expr, None)? else {
                    return Err(refusal());
                };
                let Some(inner) = variants.remove(&SOME).and_then(|mut it| it.pop()) else {
                    return Ok(self.leave(Value::variant(NONE, vec![])));
                };
                self.branch(
                    |_| Ok(format!("(= {tag} {SOME})")),
                    |_| Ok(inner),
                    |machine| Ok(machine.leave(Value::variant(NONE, vec![]))),
                )?
            }
            _ => return Err(refusal()),
        };
        // A slice that came out of a block or a branch would be a second name for its contents.
        if matches!(value, Value::Slice(_)) && name_of(expression).is_none() {
            return Err(refusal());
        }
        Ok(value.typed(wanted))
    }

    /// Any value but a slice.
    pub fn plain(&mut self, expression: &Expr, wanted: Option<Scalar>) -> Result<Value> {
        match self.evaluate(expression, wanted)? {
            Value::Slice(_) => Err(self.refuse(expression, "a slice here")),
            value => Ok(value),
        }
    }

    pub fn term(&mut self, expression: &Expr, wanted: Scalar) -> Result<Term> {
        match self.evaluate(expression, Some(wanted))? {
            Value::Scalar(scalar, term) if scalar == wanted => Ok(term),
            _ => Err(self.refuse(expression, &format!("this as {wanted:?}"))),
        }
    }

    /// The item that `name`, `module::name` or `Type::name` stands for.
    pub fn resolve(&self, path: &syn::Path) -> Option<(&'a File, &'a Definition)> {
        match text(path).split_once("::") {
            None => self.program.find(self.frame.file, &text(path)),
            Some(("Self", name)) => self.program.get(self.frame.owner?, name),
            Some((scope, name)) => self.program.get(scope, name),
        }
    }

    /// The number of a variant, and the scalar type of each field that has one.
    pub fn variant(&self, path: &syn::Path) -> Option<(usize, Vec<Option<Scalar>>)> {
        match &*text(path) {
            "None" => Some((NONE, vec![])),
            "Some" => Some((SOME, vec![None])),
            path => {
                let (owner, name) = path.split_once("::")?;
                let Type::Enum(_, variants) = self.type_named(owner).ok()? else { return None };
                let number = variants.iter().position(|variant| variant.0 == name)?;
                Some((number, variants[number].1.iter().map(Type::scalar).collect()))
            }
        }
    }

    pub fn path_value(&mut self, path: &syn::Path) -> Result<Value> {
        if let Some(value) = path.get_ident().and_then(|name| self.variable(name)) {
            return Ok(value.clone());
        }
        if let Some((number, fields)) = self.variant(path)
            && fields.is_empty()
        {
            return Ok(Value::variant(number, vec![]));
        }
        if let Some(scalar) = text(path).strip_suffix("::MAX").and_then(Scalar::named) {
            let greatest = scalar.greatest().unwrap_or_default().to_string();
            return self.in_range(scalar, greatest, "no overflow", path);
        }
        let Some((file, Definition::Constant(constant))) = self.resolve(path) else {
            return Err(self.refuse(path, "this name, which is unknown or in several modules"));
        };
        let outer = std::mem::replace(&mut self.frame, Frame::new(file, None));
        // Constants have goals of their own.
        let value = self.in_mode(Mode::Ignore, |machine| machine.constant(constant));
        self.frame = outer;
        value
    }

    pub fn constant(&mut self, constant: &syn::ItemConst) -> Result<Value> {
        let wanted = self.plain_type(&constant.ty)?.scalar();
        self.plain(&constant.expr, wanted)
    }

    fn structure(&mut self, literal: &syn::ExprStruct) -> Result<Value> {
        let Ok(Type::Struct(name, declared)) = self.type_named(&text(&literal.path)) else {
            return Err(self.refuse(&literal.path, "this type"));
        };
        let mut fields: Vec<_> = declared.iter().map(|it| (it.0.clone(), Value::Never)).collect();
        for field in &literal.fields {
            let index = declared.iter().position(|it| it.0 == text(&field.member));
            let index = index.ok_or_else(|| self.refuse(field, "this field"))?;
            fields[index].1 = self.plain(&field.expr, declared[index].1.scalar())?;
        }
        Ok(Value::Struct(name, fields))
    }

    fn binary(&mut self, binary: &syn::ExprBinary, wanted: Option<Scalar>) -> Result<Value> {
        let operator = text(&binary.op);
        let is_comparison = ["==", "!=", "<", "<=", ">", ">="].contains(&&*operator);
        if let BinOp::And(_) | BinOp::Or(_) = binary.op {
            let left = self.term(&binary.left, Scalar::Bool)?;
            let term = match binary.op {
                BinOp::And(_) => self.both(&left, &binary.right, true)?,
                _ => not(&self.both(&not(&left), &binary.right, false)?),
            };
            return Ok(self.scalar(Scalar::Bool, term));
        }
        if let (Some(operator), false) = (operator.strip_suffix('='), is_comparison) {
            return self.assign(&binary.left, Some(operator), &binary.right);
        }
        let a = self.plain(&binary.left, wanted.filter(|_| !is_comparison))?;
        let is_shift = matches!(binary.op, BinOp::Shl(_) | BinOp::Shr(_));
        let b = self.plain(&binary.right, a.scalar().filter(|_| !is_shift))?;
        self.operate(&operator, a, b, &binary.op)
    }

    pub fn slice(&mut self, expression: &Expr) -> Result<Slice> {
        match self.evaluate(expression, None)? {
            Value::Slice(slice) => Ok(slice),
            _ => Err(self.refuse(expression, "this as a slice")),
        }
    }

    /// The index of `slice[index]`.
    pub fn index(&mut self, place: &syn::ExprIndex) -> Result<Term> {
        let index = self.term(&place.index, Scalar::Usize)?;
        let length = self.slice(&place.expr)?.length;
        self.check(&format!("(< {index} {length})"), "the index is in bounds", &place.index);
        Ok(index)
    }

    pub fn element(&mut self, place: &syn::ExprIndex, index: &str) -> Result<Value> {
        let slice = self.slice(&place.expr)?;
        Ok(self.scalar(slice.element, format!("(select {} {index})", slice.contents)))
    }

    pub fn set_element(&mut self, place: &syn::ExprIndex, index: &str, value: Value) -> Result<()> {
        let mut slice = self.slice(&place.expr)?;
        let (_, old, new) = self.element(place, index)?.pair(value)?;
        let contents = format!("(store {} {index} {new})", slice.contents);
        slice.contents = self.script.define(&slice.sort(), contents);
        if slice.element == Scalar::Generic {
            for (item, change) in [(old, "-"), (new, "+")] {
                let counts = &slice.counts;
                let counts =
                    format!("(store {counts} {item} ({change} (select {counts} {item}) 1))");
                slice.counts = self.script.define(Slice::COUNTS, counts);
            }
        }
        *self.place(&place.expr)? = Value::Slice(slice);
        Ok(())
    }

    fn read(&mut self, expression: &Expr) -> Result<Value> {
        match expression {
            Expr::Index(place) => {
                let index = self.index(place)?;
                self.element(place, &index)
            }
            Expr::Field(field) => {
                let mut base = self.plain(&field.base, None)?;
                let value = base.field(&text(&field.member));
                value.cloned().ok_or_else(|| self.refuse(field, "this field"))
            }
            _ => self.plain(expression, None),
        }
    }

    /// A variable, or a field of one.
    pub fn place(&mut self, expression: &Expr) -> Result<&mut Value> {
        let file = self.frame.file;
        let found = match expression {
            Expr::Field(field) => self.place(&field.base)?.field(&text(&field.member)),
            _ => name_of(expression).and_then(|name| self.variable(name)),
        };
        found.ok_or_else(|| file.refuse(expression, "a change to this"))
    }

    /// As in Rust, the right side runs first.
    fn assign(&mut self, left: &Expr, operator: Option<&str>, right: &Expr) -> Result<Value> {
        let scalar = match left {
            Expr::Index(place) => Some(self.slice(&place.expr)?.element),
            _ => self.place(left)?.scalar(),
        };
        let is_shift = matches!(operator, Some("<<" | ">>"));
        let value = self.plain(right, scalar.filter(|_| !is_shift))?;
        let update = |machine: &mut Self, old| match operator {
            Some(operator) => machine.operate(operator, old, value, left),
            None => Ok(value),
        };
        if let Expr::Index(place) = left {
            let index = self.index(place)?;
            let old = self.element(place, &index)?;
            let new = update(self, old)?;
            self.set_element(place, &index, new)?;
        } else {
            let old = self.place(left)?.clone();
            *self.place(left)? = update(self, old)?;
        }
        Ok(Value::UNIT)
    }
}
