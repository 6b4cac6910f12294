//! Opens text files as people save them: gzipped, with a byte-order mark, and with any line
//! ending. Internal to Splinter.
//!
//! [`decode`] gives the text as a stream, and [`Lines`] gives it a numbered line at a time.
//!
//! ```
//! let mut lines = splinter_text_file::Lines::open(&b"\xef\xbb\xbfone\r\n two \r"[..])?;
//! assert_eq!(lines.next_line()?.unwrap().text, "one");
//! let line = lines.next_line()?.unwrap();
//! assert_eq!((line.number, line.content()), (2, "two"));
//! assert!(lines.next_line()?.is_none());
//! # Ok::<(), splinter_text_file::Error>(())
//! ```

mod counted;
mod decode;
mod error;
mod lines;

pub use counted::Counted;
pub use decode::{decode, decode_exactly};
pub use error::{Error, LINE_BYTES_MAX, excerpt};
pub use lines::{Line, Lines};
