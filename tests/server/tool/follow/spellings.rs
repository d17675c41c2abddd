//! A key is spelled as the application spells it.

use super::Shop;
use crate::harness::{Database, Engine};

on_every_engine!(each_type_gives_the_key_that_a_client_would_make);

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
const RANDOM_UUID: &str = "f47ac10b-58cc-4372-a567-0e02b2c3d400";

/// A column's type, a value in SQL, what follows its name in the template, and the text.
type Case = (&'static str, String, &'static str, String);

fn cases(engine: Engine) -> Vec<Case> {
    let case = |kind, value: &str, text: &str| (kind, value.to_owned(), "", text.to_owned());
    let uuid = |kind, value: &str, spelling, text: &str| (kind, value.to_owned(), spelling, text.to_owned());
    let mut cases = vec![
        case("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        case("SMALLINT", "-1", "-1"),
        case("DECIMAL(12, 4)", "-0.5", "-0.5000"),
        case("DECIMAL(20, 0)", "1000000000", "1000000000"),
        case("DATE", "'2027-01-02'", "2027-01-02"),
        case("TEXT", "'é'", "é"),
        uuid("CHAR(32)", &format!("'{}'", UUID.replace('-', "")), ":uuid", UUID),
    ];
    if engine != Engine::MySql {
        cases.extend([UUID, RANDOM_UUID].map(|it| case("UUID", &format!("'{it}'"), it)));
    }
    cases.extend(match engine {
        Engine::PostgreSql => vec![
            case("BOOLEAN", "true", "true"),
            case("mood", "'sad'", "sad"),
            case("code", "7", "7"),
            uuid("BYTEA", r"'\x00ff'", ":hex", "00ff"),
        ],
        _ => vec![
            case("MEDIUMINT", "-2", "-2"),
            case("MEDIUMINT UNSIGNED", "16777215", "16777215"),
            case("TINYINT UNSIGNED", "200", "200"),
            case("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
            case("ENUM('a', 'b')", "'b'", "b"),
            case("ENUM('x', 'y', 'é') CHARSET latin1", "'é'", "é"),
            case("VARCHAR(9) CHARSET latin1", "'é€'", "é€"),
            case("CHAR(100) CHARSET utf8mb4", "'😀'", "😀"),
            uuid("BINARY(4)", "x'0100'", ":hex", "01000000"),
            uuid("BINARY(16)", &format!("x'{}'", UUID.replace('-', "")), ":uuid", UUID),
        ],
    });
    cases
}

fn each_type_gives_the_key_that_a_client_would_make(engine: Engine) {
    let cases = cases(engine);
    let each = |text: &dyn Fn(usize, &Case) -> String, between| {
        cases.iter().enumerate().map(|(number, case)| text(number, case)).collect::<Vec<_>>().join(between)
    };
    // The columns that no key has come first, since a wrong reading of them would shift the others.
    let (types, others) = match engine {
        Engine::PostgreSql => {
            ("CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN code AS INT;", "j JSONB DEFAULT '{}'")
        }
        _ => (
            "",
            "y YEAR DEFAULT 2027, j JSON DEFAULT ('[1]'), b BIT(9) DEFAULT 3, s SET('a') DEFAULT 'a', g POINT, t TIME(3) DEFAULT '-1:0'",
        ),
    };
    let columns = each(&|number, (kind, ..)| format!("c{number} {kind}"), ", ");
    let table =
        format!("{types} CREATE TABLE thing ({others}, at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, {columns})");
    let templates = each(&|number, (_, _, spelling, _)| format!("'k{number}:{{C{number}{spelling}}}'"), ", ");
    let mut shop = Shop::with(
        Database::start(engine),
        &table,
        &format!("[[table]]\nname = 'Thing'\nkeys = [{templates}]"),
    );

    let keys = each(&|number, (.., text)| format!("k{number}:{text}"), " ") + " k0:1";
    let (names, values) =
        (each(&|number, _| format!("c{number}"), ", "), each(&|_, case| case.1.clone(), ", "));
    shop.expect(&keys, &format!("INSERT INTO thing ({names}) VALUES ({values})"), "k0:1");
    shop.expect(&keys, "DELETE FROM thing", "k0:1");
}
