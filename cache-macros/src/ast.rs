//! The function under the attribute.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, FnArg, Ident, ItemFn, Pat, PatIdent, ReceiverKind, Result, ReturnType, Stmt,
    Type, parse_quote,
};

use crate::desugared::{self, Wrapper};
use crate::fragments::{bare_type, protect};

pub(crate) struct Function {
    pub(crate) item: ItemFn,
    /// What the future gives.
    pub(crate) output: Type,
    /// `self` first, if there is one.
    pub(crate) arguments: Vec<Argument>,
    /// Statements that bind the arguments, which must come before anything else.
    pub(crate) prelude: Vec<Stmt>,
    pub(crate) body: Block,
    /// How a function that is not `async` makes its future.
    pub(crate) wrapper: Option<Wrapper>,
}

/// One variable that the signature binds.
pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) is_mut: bool,
    pub(crate) passing: Passing,
    /// Known unless the variable is part of a pattern.
    pub(crate) ty: Option<Type>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passing {
    /// Perhaps a reference after all, behind an alias or a pattern.
    Value,
    Shared,
    Exclusive,
    /// A reference that a background load can keep.
    Static,
}

/// The shortest lifetime that a type spells out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Borrows {
    Nothing,
    Static,
    Briefly,
}

impl Borrows {
    pub(crate) fn of(ty: &Type) -> Self {
        let mut borrows = Self::Nothing;
        borrows.visit_type_mut(&mut ty.clone());
        borrows
    }
}

impl VisitMut for Borrows {
    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        let found = if lifetime.ident == "static" {
            Self::Static
        } else {
            Self::Briefly
        };
        *self = found.max(*self);
    }

    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        if reference.lifetime.is_none() {
            *self = Self::Briefly;
        }
        visit_mut::visit_type_reference_mut(self, reference);
    }
}

impl Argument {
    pub(crate) fn is_self(&self) -> bool {
        self.name == "self"
    }

    /// Whether all that it borrows is `'static`, as in `Option<&'static str>`. A background load
    /// can keep it as it is, and the body may count on that lifetime.
    pub(crate) fn is_static(&self) -> bool {
        self.passing == Passing::Static
            || self
                .ty
                .as_ref()
                .is_some_and(|ty| Borrows::of(ty) == Borrows::Static)
    }
}

impl Function {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let item: ItemFn = syn::parse2(tokens).map_err(|error| {
            Error::new(
                error.span(),
                "`#[cached]` goes on an async function with a body",
            )
        })?;
        let declared = match &item.sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let mut arguments: Vec<_> = item.sig.inputs.iter().flat_map(arguments_of).collect();
        let block: Block = syn::parse2(protect(item.block.to_token_stream()))?;
        if item.sig.asyncness.is_some() {
            return Ok(Self {
                item,
                output: declared,
                arguments,
                prelude: Vec::new(),
                body: block,
                wrapper: None,
            });
        }

        let (output, (wrapper, mut body)) = desugared::output(&declared)
            .zip(desugared::body(&block))
            .ok_or_else(|| {
                Error::new_spanned(
                    item.sig.fn_token,
                    "`#[cached]` needs an async function; write `async fn`",
                )
            })?;
        let prelude = desugared::take_patterns(&mut body, &mut arguments);
        Ok(Self {
            item,
            output,
            arguments,
            prelude,
            body,
            wrapper: Some(wrapper),
        })
    }

    pub(crate) fn argument(&self, name: &Ident) -> Option<&Argument> {
        self.arguments
            .iter()
            .find(|argument| argument.name == *name)
    }
}

fn arguments_of(input: &FnArg) -> Vec<Argument> {
    match input {
        FnArg::Receiver(receiver) => {
            let passing = match &receiver.kind {
                ReceiverKind::Reference(_, Some(lifetime), None) if lifetime.ident == "static" => {
                    Passing::Static
                }
                ReceiverKind::Reference(_, _, None) => Passing::Shared,
                ReceiverKind::Reference(_, _, Some(_)) => Passing::Exclusive,
                ReceiverKind::Typed(_, ty) => passing(ty),
                _ => Passing::Value,
            };
            vec![Argument {
                name: Ident::new("self", receiver.self_token.span),
                is_mut: receiver.mutability.is_some(),
                passing,
                ty: None,
            }]
        }
        FnArg::Typed(typed) => bindings(&typed.pat, Some(&typed.ty)),
    }
}

fn passing(ty: &Type) -> Passing {
    match bare_type(ty) {
        Type::Reference(reference) if reference.mutability.is_some() => Passing::Exclusive,
        Type::Reference(reference)
            if reference
                .lifetime
                .as_ref()
                .is_some_and(|lifetime| lifetime.ident == "static") =>
        {
            Passing::Static
        }
        Type::Reference(_) => Passing::Shared,
        _ => Passing::Value,
    }
}

/// A unit struct looks like a variable, and is taken for one: at worst it must be skipped by name.
pub(crate) fn bindings(pattern: &Pat, ty: Option<&Type>) -> Vec<Argument> {
    struct Bindings(Vec<Argument>);

    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0.push(Argument {
                name: binding.ident.clone(),
                is_mut: binding.mutability.is_some() && binding.by_ref.is_none(),
                passing: Passing::Value,
                ty: None,
            });
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    let mut found = Bindings(Vec::new());
    found.visit_pat_mut(&mut pattern.clone());
    if let (Pat::Ident(PatIdent { by_ref: None, .. }), [whole], Some(ty)) =
        (pattern, &mut found.0[..], ty)
    {
        (whole.passing, whole.ty) = (passing(ty), Some(ty.clone()));
    }
    found.0
}
