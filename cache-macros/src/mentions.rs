//! The names that an expression uses. It works on tokens, so that it sees into macro calls.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::LitStr;

/// Whether `tokens` use the variable `name`, directly or in a format string.
pub(crate) fn mentions(tokens: &impl ToTokens, name: &Ident) -> bool {
    any_mention(tokens.to_token_stream(), &name.to_string(), false)
}

/// Whether the format string `format` interpolates `name`.
pub(crate) fn interpolates(format: &LitStr, name: &str) -> bool {
    let format = format.value().replace("{{", "");
    format.split('{').skip(1).any(|rest| {
        rest.split(['}', ':'])
            .next()
            .is_some_and(|used| used.trim() == name)
    })
}

fn any_mention(tokens: TokenStream, name: &str, in_macro: bool) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Ident(ident) => ident == name && is_variable(&tokens, index),
        TokenTree::Group(group) => any_mention(
            group.stream(),
            name,
            in_macro || is_punct(&tokens, index.wrapping_sub(1), '!'),
        ),
        TokenTree::Literal(literal) => {
            in_macro
                && syn::parse2(literal.to_token_stream())
                    .is_ok_and(|format| interpolates(&format, name))
        }
        TokenTree::Punct(_) => false,
    })
}

fn is_punct(tokens: &[TokenTree], index: usize, punct: char) -> bool {
    matches!(tokens.get(index), Some(TokenTree::Punct(found)) if found.as_char() == punct)
}

/// Rules out fields, methods, segments of paths, and the labels in a struct literal.
fn is_variable(tokens: &[TokenTree], index: usize) -> bool {
    let before = |back: usize, punct| is_punct(tokens, index.wrapping_sub(back), punct);
    let is_member = before(1, '.') && !before(2, '.');
    let is_segment = before(1, ':') && before(2, ':');
    !is_member && !is_segment && !is_punct(tokens, index + 1, ':')
}

/// `tokens` with `self` the value replaced by `name`. Nested `impl`s and traits keep their own.
pub(crate) fn rename_self(tokens: TokenStream, name: &Ident) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut in_item = false;
    let renamed = tokens.iter().enumerate().map(|(index, token)| match token {
        TokenTree::Ident(ident) if ident == "self" && is_variable(&tokens, index) => {
            Ident::new(&name.to_string(), name.span().located_at(ident.span())).into()
        }
        TokenTree::Group(group) if in_item => {
            in_item = group.delimiter() != proc_macro2::Delimiter::Brace;
            token.clone()
        }
        TokenTree::Group(group) => {
            let mut renamed = Group::new(group.delimiter(), rename_self(group.stream(), name));
            renamed.set_span(group.span());
            renamed.into()
        }
        _ => {
            match token {
                TokenTree::Ident(ident)
                    if ident == "impl" || ident == "trait" || ident == "use" =>
                {
                    in_item = true
                }
                TokenTree::Punct(punct) if punct.as_char() == ';' => in_item = false,
                _ => {}
            }
            token.clone()
        }
    });
    renamed.collect()
}

/// A local of the expansion, which the user's code cannot see.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
