//! `-f MODULE:NAME`. Only its form is checked here; the job's own Python does the matching.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionPattern(pub String);

impl FromStr for FunctionPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write MODULE:NAME, such as __main__:train_step or 'helper:Saver.*'";
        let Some((module, name)) = text.split_once(':') else {
            return Err(format!("it has no colon; {FORM}"));
        };
        if module.contains('/') || module.ends_with(".py") {
            return Err(format!("{module:?} is a file; give the name that `import` takes, or __main__"));
        }
        // A script's name, which stands for its module, may have a dash.
        let allowed = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_.*?[]!-".contains(c);
        for (half, what) in [(module, "module"), (name, "name")] {
            if let Some(character) = half.chars().find(|character| !allowed(*character)) {
                return Err(format!(
                    "{character:?} cannot stand in a {what}; {FORM}, and repeat -f for more"
                ));
            }
            if half.split('.').any(str::is_empty) {
                return Err(format!("a part of the {what} is missing; {FORM}"));
            }
            if half.matches('[').count() != half.matches(']').count() {
                return Err(format!("the brackets in the {what} do not match"));
            }
        }
        Ok(Self(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_methods_and_scripts_are_patterns() {
        for text in ["__main__:f", "a.b:C.d", "*:*", "my-script:step_[0-9]?", "模块:函数"] {
            assert_eq!(text.parse(), Ok(FunctionPattern(text.into())));
        }
    }

    #[test]
    fn a_bad_pattern_says_what_is_wrong() {
        let faults = [
            ("helper.save", "no colon"),
            ("train.py:f", "is a file"),
            (":f", "module is missing"),
            ("a:B.", "name is missing"),
            ("a:b:c", "':' cannot"),
            ("a:b,c", "repeat -f"),
            ("a:[b", "brackets"),
        ];
        for (text, fault) in faults {
            assert!(text.parse::<FunctionPattern>().unwrap_err().contains(fault), "{text}");
        }
    }
}
