//! The attributes of `splinter-api`.
//!
//! They leave the function as it is. The trusted compiler reads them from the source and records
//! them in the artifact, and the host enforces them.

use proc_macro::TokenStream;

/// Keeps a function on the server, so that no client sees the records it reads.
///
/// It is left out of the library that clients fetch, with all code and data that only it reaches.
#[proc_macro_attribute]
pub fn server_only(arguments: TokenStream, item: TokenStream) -> TokenStream {
    marker("server_only", arguments, item)
}

/// Promises that a function writes nothing; a write ends the call with an error.
///
/// Such a function can run on a client whose token may read but not write.
#[proc_macro_attribute]
pub fn read_only(arguments: TokenStream, item: TokenStream) -> TokenStream {
    marker("read_only", arguments, item)
}

fn marker(name: &str, arguments: TokenStream, item: TokenStream) -> TokenStream {
    if arguments.is_empty() {
        return item;
    }
    let complaint = format!("::core::compile_error!(\"#[{name}] takes no arguments\");");
    let mut output: TokenStream = complaint.parse().expect("the complaint is valid Rust");
    output.extend(item);
    output
}
