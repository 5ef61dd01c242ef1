//! Refuses the marks on items and expressions that the translator would otherwise pass over.

use proc_macro2::Span;
use syn::Attribute;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};

/// Attributes that leave the meaning of code alone. `cfg` is not one.
const HARMLESS: [&str; 9] =
    ["repr", "doc", "inline", "cold", "must_use", "derive", "allow", "expect", "forbid"];

pub fn is_harmless(attribute: &Attribute) -> bool {
    HARMLESS.iter().any(|name| attribute.path().is_ident(name))
}

#[derive(Default)]
struct Checker<'ast> {
    /// The clauses that stand where the translator reads them.
    used: Vec<&'ast Attribute>,
    refusals: Vec<(Span, &'static str)>,
}

/// The place of something that can't be translated, and what it is.
pub fn first_refusal(parsed: &syn::File) -> Option<(Span, &'static str)> {
    let mut checker = Checker::default();
    checker.visit_file(parsed);
    checker.refusals.first().copied()
}

impl<'ast> Checker<'ast> {
    fn accept(&mut self, attributes: &'ast [Attribute], keywords: [&str; 2]) {
        let is_clause = |it: &&Attribute| keywords.iter().any(|word| it.path().is_ident(word));
        self.used.extend(attributes.iter().filter(is_clause));
    }
}

impl<'ast> Visit<'ast> for Checker<'ast> {
    fn visit_item_fn(&mut self, function: &'ast syn::ItemFn) {
        self.accept(&function.attrs, ["requires", "ensures"]);
        visit::visit_item_fn(self, function);
    }

    fn visit_impl_item_fn(&mut self, function: &'ast syn::ImplItemFn) {
        self.accept(&function.attrs, ["requires", "ensures"]);
        visit::visit_impl_item_fn(self, function);
    }

    fn visit_expr_while(&mut self, repeat: &'ast syn::ExprWhile) {
        self.accept(&repeat.attrs, ["invariant", "decreases"]);
        visit::visit_expr_while(self, repeat);
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if !is_harmless(attribute) && !self.used.iter().any(|&it| std::ptr::eq(it, attribute)) {
            self.refusals.push((attribute.span(), "this attribute, or this clause here"));
        }
    }

    fn visit_signature(&mut self, signature: &'ast syn::Signature) {
        if signature.asyncness.is_some() || signature.unsafety.is_some() {
            self.refusals.push((signature.span(), "this kind of function"));
        }
        visit::visit_signature(self, signature);
    }

    /// With no bounds, code can do nothing with a `T` but move it.
    fn visit_generics(&mut self, generics: &syn::Generics) {
        let is_plain = |it: &syn::TypeParam| it.ident == "T" && it.bounds.is_empty();
        if generics.type_params().filter(|it| is_plain(it)).count() != generics.params.len()
            || generics.where_clause.is_some()
        {
            self.refusals.push((generics.span(), "generics other than `<T>`"));
        }
    }
}

pub fn has_loop(body: &syn::Block) -> bool {
    struct Finder(bool);
    impl Visit<'_> for Finder {
        fn visit_expr_while(&mut self, _: &syn::ExprWhile) {
            self.0 = true;
        }
    }
    let mut finder = Finder(false);
    finder.visit_block(body);
    finder.0
}
