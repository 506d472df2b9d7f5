//! The function under the attribute.

use proc_macro2::TokenStream;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Pat, PatIdent, PathArguments,
    ReceiverKind, Result, ReturnType, Stmt, Type, TypeParamBound, parse_quote,
};

use crate::mentions::mentions;

pub(crate) struct Function {
    pub(crate) item: ItemFn,
    /// What the future gives.
    pub(crate) output: Type,
    /// `self` first, if there is one.
    pub(crate) arguments: Vec<Argument>,
    /// Statements that bind the arguments, which must come before anything else.
    pub(crate) prelude: Vec<Stmt>,
    pub(crate) body: Block,
    /// `#[async_trait]` has been here: the function is not `async`, and returns a boxed future.
    pub(crate) is_boxed: bool,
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

impl Argument {
    pub(crate) fn is_self(&self) -> bool {
        self.name == "self"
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
        if item.sig.asyncness.is_some() {
            let body = (*item.block).clone();
            return Ok(Self {
                item,
                output: declared,
                arguments,
                prelude: Vec::new(),
                body,
                is_boxed: false,
            });
        }

        let (output, mut body) = future_output(&declared)
            .zip(boxed_body(&item.block))
            .ok_or_else(|| {
                Error::new_spanned(
                    item.sig.fn_token,
                    "`#[cached]` needs an async function; write `async fn`",
                )
            })?;
        let prelude = take_bindings(&mut body, &mut arguments);
        Ok(Self {
            item,
            output,
            arguments,
            prelude,
            body,
            is_boxed: true,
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
    match ty {
        Type::Group(group) => passing(&group.elem),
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

fn bindings(pattern: &Pat, ty: Option<&Type>) -> Vec<Argument> {
    struct Bindings(Vec<Argument>);

    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            // A capital marks a unit struct or a constant, which binds nothing.
            if !binding.ident.to_string().starts_with(char::is_uppercase) {
                let is_mut = binding.mutability.is_some() && binding.by_ref.is_none();
                self.0.push(Argument {
                    name: binding.ident.clone(),
                    is_mut,
                    passing: Passing::Value,
                    ty: None,
                });
            }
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

/// The `T` of `Pin<Box<dyn Future<Output = T>>>`.
fn future_output(ty: &Type) -> Option<Type> {
    let path = match ty {
        Type::Path(ty) => &ty.path,
        Type::TraitObject(object) => object.bounds.iter().find_map(|bound| match bound {
            TypeParamBound::Trait(bound) => Some(&bound.path),
            _ => None,
        })?,
        _ => return None,
    };
    let PathArguments::AngleBracketed(generics) = &path.segments.last()?.arguments else {
        return None;
    };
    generics.args.iter().find_map(|argument| match argument {
        GenericArgument::AssocType(output) if output.ident == "Output" => Some(output.ty.clone()),
        GenericArgument::Type(inner) => future_output(inner),
        _ => None,
    })
}

/// The `body` of `{ Box::pin(async move { body }) }`.
fn boxed_body(block: &Block) -> Option<Block> {
    let [Stmt::Expr(Expr::Call(call), None)] = &block.stmts[..] else {
        return None;
    };
    match call.args.first()? {
        Expr::Async(future) if call.args.len() == 1 => Some(future.block.clone()),
        _ => None,
    }
}

/// `#[async_trait]` renames each pattern to `__argN` and binds it in the body.
/// The patterns move to the prelude, so that options can name their variables.
fn take_bindings(body: &mut Block, arguments: &mut Vec<Argument>) -> Vec<Stmt> {
    let mut prelude = Vec::new();
    body.stmts.retain(|statement| {
        let Stmt::Local(local) = statement else {
            return true;
        };
        let Some(init) = &local.init else { return true };
        let is_source =
            |argument: &Argument| is_renamed(argument) && mentions(&init.expr, &argument.name);
        let Some(index) = arguments.iter().position(is_source) else {
            return true;
        };
        let bound = bindings(&local.pat, arguments[index].ty.as_ref());
        arguments.splice(index..=index, bound);
        prelude.push(statement.clone());
        false
    });
    // What is still called `__argN` was `_`, and nothing can depend on it.
    arguments.retain(|argument| !is_renamed(argument));
    prelude
}

fn is_renamed(argument: &Argument) -> bool {
    argument.name.to_string().starts_with("__arg")
}
