//! Second copies of this program, for work that a caller's input can make crash or hang.

use std::io;
#[cfg(unix)]
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// Its standard input and output are piped.
pub(crate) fn start(role: &str) -> io::Result<Child> {
    // On Linux this name still works after an upgrade has replaced the file.
    let own_image = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
    let mut command = Command::new(own_image.map_or_else(std::env::current_exe, Ok)?);
    command.arg(role).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // Ctrl-C is for the parent, which may still have replies to finish.
    #[cfg(unix)]
    command.process_group(0).arg0("voxhall");
    command.spawn()
}

/// Whether this process was started so.
pub(crate) fn is(role: &str) -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == role)
}
