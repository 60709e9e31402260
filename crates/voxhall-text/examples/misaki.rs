//! Prints Kokoro's American phonemes for each line of standard input.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let lexicons = voxhall_text::Lexicons::new();
    let phonemizer = voxhall_text::MisakiPhonemizer::new("en-us", &lexicons)?;
    for line in std::io::stdin().lines() {
        println!("{}", phonemizer.phonemes(&line?, &[])?);
    }
    Ok(())
}
