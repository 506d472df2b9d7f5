//! Fragments that `macro_rules!` has pasted in, which arrive in invisible groups.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::{Expr, ExprUnary, Type};

/// Makes the parentheses around each `$expr` real. The compiler ignores invisible ones in what a
/// procedural macro gives back, so that `$n * 2` with `1 + 1` would come to 3.
pub(crate) fn protect(tokens: TokenStream) -> TokenStream {
    let protect_one = |token| {
        let TokenTree::Group(group) = token else {
            return token;
        };
        let stream = protect(group.stream());
        let (delimiter, span) = match group.delimiter() {
            Delimiter::None if binds_loosely(&stream) => (
                Delimiter::Parenthesis,
                Span::mixed_site().located_at(group.span()),
            ),
            delimiter => (delimiter, group.span()),
        };
        let mut protected = Group::new(delimiter, stream);
        protected.set_span(span);
        protected.into()
    };
    tokens.into_iter().map(protect_one).collect()
}

fn binds_loosely(tokens: &TokenStream) -> bool {
    match syn::parse2(tokens.clone()) {
        // A macro that asks for a `literal` takes `-1`, but not `(-1)`.
        Ok(Expr::Unary(ExprUnary { expr, .. })) => !matches!(*expr, Expr::Lit(_)),
        Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_) | Expr::Reference(_)) => true,
        _ => false,
    }
}

/// The expression inside any groups and parentheses.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => bare(&group.expr),
        Expr::Paren(paren) => bare(&paren.expr),
        _ => expr,
    }
}

/// The type inside any groups and parentheses.
pub(crate) fn bare_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare_type(&group.elem),
        Type::Paren(paren) => bare_type(&paren.elem),
        _ => ty,
    }
}
