use super::*;

const START: &str = "database = \"postgresql://u:s3cr3t@db/My-Shop\"\n[[table]]\nname = \"product\"\n";

fn parse(rest: &str) -> Result<File> {
    File::parse(&format!("{START}{rest}"), None)
}

#[test]
fn a_file_saved_on_windows_is_like_any_other() {
    let text = format!("{START}keys = [\"p:{{id}}\"]\ngate = {{ key = \"ids\", item = \"{{code}}\" }}\n");
    let saved = format!("\u{feff}{}", text.replace('\n', "  \r\n"));
    let [clean, saved] = [text, saved].map(|text| File::parse(&text, None).unwrap());
    assert_eq!((&*saved.name, saved.rules()), ("my_shop", clean.rules()));
    let columns = saved.tables[0].columns.iter().map(|it| (&*it.name, it.line, it.needs_old_value));
    assert_eq!(columns.collect::<Vec<_>>(), [("id", 4, true), ("code", 5, false)]);
}

#[test]
fn a_gap_clears_what_the_keys_can_be_and_finds_tagged_keys_unless_it_is_told_where_they_are() {
    let cleared = |rest| {
        let Table { cleared_keys, cleared_tags, .. } = parse(rest).unwrap().tables.remove(0);
        format!("{} | {}", cleared_keys.join(" "), cleared_tags.join(" "))
    };
    assert_eq!(
        cleared("keys = ['user:{id}:profile', 'all']\ntags = ['c:{c}', 'any']"),
        "user:*:profile all | c:*"
    );
    assert_eq!(cleared("keys = ['p:{id}', '{slug}']\ntags = ['c:{c}']\nclear = ['l[']"), r"l\[* p:* | ");
}

#[test]
fn each_mistake_gets_its_line_and_no_password() {
    let long = format!("keys = ['{}']", "k".repeat(501));
    for (rest, expected) in [
        ("key = ['a']", "line 4: unknown field `key`"),
        ("keys = 'a'", "line 4: invalid type"),
        ("keys = ['a'\n\n?", "line 6"),
        ("keys = 'mysql://u:s3cr3t@db/a'", "line 4: a URL"),
        ("", "line 3: \"product\": it needs keys"),
        ("\nkeys = ['a{id']", "line 5: \"a{id\": it has a lone brace"),
        ("keys = ['a:{id} ']", "ends with a space"),
        ("keys = ['{id}']", "would clear every key"),
        ("keys = ['a']\nclear = ['']", "line 5: \"\": it would clear every key"),
        ("keys = ['a']\nclear = ['*']", "would clear every key"),
        ("keys = ['a']\nclear = ['a*']", "without a *"),
        ("keys = ['a']\nclear = ['a{id}']", "takes no column"),
        ("gate = { key = 'g{id}', item = '{id}' }", "can have no column"),
        ("gate = { key = 'g', item = 'id' }", "needs a column"),
        (&long, "line 4: a name may have at most"),
    ] {
        let message = format!("{:#}", parse(rest).err().unwrap());
        assert!(message.contains(expected) && !message.contains("s3cr3t"), "{rest}: {message}");
    }
    for setting in
        ["lag = '2'", "lag = '2h'", "rewind = 'soon'", "name = 'a b'", "database = mysql://u:s3cr3t@db/a"]
    {
        let message =
            format!("{:#}", File::parse(&format!("{setting}\n{START}keys = ['a']"), None).err().unwrap());
        assert!(message.starts_with("line 1: ") && !message.contains("s3cr3t"), "{message}");
    }
}
