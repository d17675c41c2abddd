//! The parts of the module that need no server. They are taken in by path because the module is only a
//! `cdylib`, which is what lets it be built with link-time optimisation.

#[path = "../src/domain/mod.rs"]
pub mod domain;
#[path = "../src/syntax/mod.rs"]
pub mod syntax;
