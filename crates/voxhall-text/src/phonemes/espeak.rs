//! The system's eSpeak NG. It is GPL, so it is loaded at run time and never linked.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;

use super::PhonemeError;
use super::clause::Clause;

/// Names the library file, for installations outside the usual folders.
const PATH_VARIABLE: &str = "VOXHALL_ESPEAK";
const USUAL_PATHS: &[&str] = if cfg!(target_os = "macos") {
    &["/opt/homebrew/lib/libespeak-ng.dylib", "/usr/local/lib/libespeak-ng.dylib", "libespeak-ng.dylib"]
} else if cfg!(windows) {
    &[r"C:\Program Files\eSpeak NG\libespeak-ng.dll", "libespeak-ng.dll"]
} else {
    &["/home/linuxbrew/.linuxbrew/lib/libespeak-ng.so.1", "libespeak-ng.so.1"]
};

const TEXT_IS_UTF8: c_int = 1;
const PHONEMES_IN_IPA: c_int = 2;

type InitializePath = unsafe extern "C" fn(*const c_char);
type Initialize = unsafe extern "C" fn(*mut *mut c_void) -> c_int;
type SetVoiceByName = unsafe extern "C" fn(*const c_char) -> c_int;
type TextToPhonemes = unsafe extern "C" fn(*mut *const c_char, c_int, c_int) -> *const c_char;

pub(super) struct Espeak {
    set_voice: SetVoiceByName,
    text_to_phonemes: TextToPhonemes,
    /// The voice in use. Its lock also guards the library, whose state is all global.
    voice: Mutex<Option<String>>,
    _library: Library,
}

impl Espeak {
    pub fn shared() -> Result<&'static Self, &'static str> {
        static SHARED: OnceLock<Result<Espeak, String>> = OnceLock::new();
        SHARED.get_or_init(Self::find).as_ref().map_err(String::as_str)
    }

    fn find() -> Result<Self, String> {
        let paths = match std::env::var_os(PATH_VARIABLE) {
            Some(path) => vec![path],
            None => USUAL_PATHS.iter().map(OsString::from).collect(),
        };
        // SAFETY: loading eSpeak NG runs no initialiser with preconditions.
        let library = paths.iter().find_map(|path| unsafe { Library::new(path) }.ok());
        let usual_name = paths.last().expect("every platform has a path").display();
        Self::start(library.ok_or_else(|| format!("{usual_name} was not found"))?)
    }

    fn start(library: Library) -> Result<Self, String> {
        let missing = |_| "the library is not eSpeak NG 1.49 or later".to_owned();
        // SAFETY: the signatures are those of `espeak_ng.h` and `speak_lib.h`, null selects the default
        // data folder and no error context, and the pointers are kept no longer than `library`.
        unsafe {
            // Unlike `espeak_Initialize`, these two never open an audio device or exit the process.
            library.get::<InitializePath>(b"espeak_ng_InitializePath").map_err(missing)?(ptr::null());
            let status =
                library.get::<Initialize>(b"espeak_ng_Initialize").map_err(missing)?(ptr::null_mut());
            if status != 0 {
                return Err("its data folder is missing or from another version".to_owned());
            }
            Ok(Self {
                set_voice: *library.get(b"espeak_SetVoiceByName").map_err(missing)?,
                text_to_phonemes: *library.get(b"espeak_TextToPhonemes").map_err(missing)?,
                voice: Mutex::new(None),
                _library: library,
            })
        }
    }

    pub fn clauses(&self, voice: &str, text: &str) -> Result<Vec<Clause>, PhonemeError> {
        let mut current = self.voice.lock().unwrap_or_else(PoisonError::into_inner);
        if current.as_deref() != Some(voice) {
            *current = None;
            let unknown = || PhonemeError::UnknownVoice(voice.to_owned());
            let name = CString::new(voice).map_err(|_| unknown())?;
            // SAFETY: the name is a C string, and the lock is held.
            if unsafe { (self.set_voice)(name.as_ptr()) } != 0 {
                return Err(unknown());
            }
            *current = Some(voice.to_owned());
        }
        let clauses = self.read(text);
        // eSpeak can keep a last character to itself, and would say it to the next caller.
        self.read(" ");
        Ok(clauses)
    }

    /// The caller holds the lock.
    fn read(&self, text: &str) -> Vec<Clause> {
        let terminated = format!("{text}\0");
        let first = terminated.as_ptr().cast::<c_char>();
        let (mut cursor, mut start, mut clauses) = (first, 0, Vec::new());
        while !cursor.is_null() {
            // SAFETY: the cursor points into a C string, and the result is copied before the next call.
            let phonemes = unsafe {
                let phonemes = (self.text_to_phonemes)(&mut cursor, TEXT_IS_UTF8, PHONEMES_IN_IPA);
                if phonemes.is_null() {
                    break;
                }
                CStr::from_ptr(phonemes).to_string_lossy().into_owned()
            };
            // To see that a clause has ended, eSpeak reads the first character of the next.
            let end = match cursor.addr().checked_sub(first.addr() + 1) {
                Some(last_byte_read) => text.floor_char_boundary(last_byte_read).max(start),
                None => text.len(),
            };
            clauses.push(Clause { text: text[start..end].to_owned(), phonemes });
            start = end;
        }
        clauses
    }
}
