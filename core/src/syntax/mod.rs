//! What clients and config files may say.

pub mod bloom;
pub mod cache;
pub mod cluster_nodes;
pub mod load_arguments;
pub mod lock;
pub mod options;
pub mod policy;
pub mod setting_text;
pub mod values;
