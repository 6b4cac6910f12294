//! Making a module interruptible on its way back from calls.
//!
//! The engine looks for an interrupt where a function or a loop begins. A module could recurse deeply,
//! and then do all its work while it returns. So an empty loop is put after each call.

use wasmtime::wasmparser::{BinaryReaderError, FunctionBody, Operator, Parser, Payload};

const HEADER_BYTES: usize = 8;
const CODE_SECTION: u8 = 10;
const EMPTY_LOOP: [u8; 3] = [0x03, 0x40, 0x0b];

/// Appends a number in LEB128, padded to its greatest length.
fn put_number(number: usize, out: &mut Vec<u8>) {
    out.extend([0, 7, 14, 21].map(|shift| (number >> shift) as u8 | 0x80));
    out.push((number >> 28) as u8);
}

/// The module with those loops, and without its custom sections. The first `imports` functions look for
/// an interrupt themselves.
pub(super) fn interruptible(module: &[u8], imports: u32) -> Result<Vec<u8>, BinaryReaderError> {
    let mut out = module[..HEADER_BYTES].to_vec();
    let mut put_section = |id, contents: &[u8]| {
        out.push(id);
        put_number(contents.len(), &mut out);
        out.extend_from_slice(contents);
    };
    let (mut code, mut bodies_left) = (Vec::new(), 0);
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::CustomSection(_) => {}
            Payload::CodeSectionStart { count: count @ 1.., .. } => {
                bodies_left = count;
                put_number(count as usize, &mut code);
            }
            Payload::CodeSectionEntry(body) => {
                let body = with_loops(module, &body, imports)?;
                put_number(body.len(), &mut code);
                code.extend(body);
                bodies_left -= 1;
                if bodies_left == 0 {
                    put_section(CODE_SECTION, &code);
                }
            }
            other => other
                .as_section()
                .into_iter()
                .for_each(|(id, range)| put_section(id, &module[range])),
        }
    }
    Ok(out)
}

fn with_loops(
    module: &[u8],
    body: &FunctionBody<'_>,
    imports: u32,
) -> Result<Vec<u8>, BinaryReaderError> {
    let (mut operators, mut copied, mut out) =
        (body.get_operators_reader()?, body.range().start, Vec::new());
    while !operators.eof() {
        match operators.read()? {
            Operator::Call { function_index } if function_index < imports => {}
            Operator::Call { .. } | Operator::CallIndirect { .. } => {
                let end = operators.original_position();
                out.extend_from_slice(&module[std::mem::replace(&mut copied, end)..end]);
                out.extend(EMPTY_LOOP);
            }
            _ => {}
        }
    }
    out.extend_from_slice(&module[copied..body.range().end]);
    Ok(out)
}
