use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::*;

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

pub(super) fn zipped(parts: &[(String, String)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Each sheet is its attributes and its rows. Style 1 is a date.
pub(super) fn parts(sheets: &[(&str, String)], shared_string: &str) -> Vec<(String, String)> {
    let (mut parts, mut listed, mut related) = (Vec::new(), String::new(), String::new());
    for (index, (attributes, rows)) in sheets.iter().enumerate() {
        listed += &format!(r#"<sheet {attributes} sheetId="{index}" r:id="r{index}"/>"#);
        related += &format!(
            r#"<Relationship Id="r{index}" Type="{RELATIONSHIPS}/worksheet" Target="worksheets/{index}.xml"/>"#
        );
        let sheet = format!(r#"<worksheet><dimension ref="A1:XFD1048576"/><sheetData>{rows}</sheetData></worksheet>"#);
        parts.push((format!("xl/worksheets/{index}.xml"), sheet));
    }
    let main = format!(r#"<Relationship Id="r" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>"#);
    let fixed = [
        ("_rels/.rels", format!("<Relationships>{main}</Relationships>")),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{related}</Relationships>")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{listed}</sheets></workbook>"#)),
        (
            "xl/styles.xml",
            r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#.into(),
        ),
        ("xl/sharedStrings.xml", format!("<sst><si><t>{shared_string}</t></si></sst>")),
    ];
    parts.into_iter().chain(fixed.map(|(name, text)| (name.to_owned(), text))).collect()
}

fn workbook(sheets: &[(&str, String)]) -> Vec<u8> {
    zipped(&parts(sheets, ""))
}

/// A cell that starts with `<` is taken as XML.
pub(super) fn rows(table: &str) -> String {
    let cell = |text: &str| match text.starts_with('<') {
        true => text.to_owned(),
        false => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    table.lines().map(|line| format!("<row>{}</row>", line.split(',').map(cell).collect::<String>())).collect()
}

#[test]
fn claimed_dimensions_and_a_far_row_cost_nothing() {
    let far = r#"<row r="1048576"><c r="A1048576" t="str"><v>far</v></c><c r="B1048576" t="str"><v>b</v></c><c r="XFD1048576"/></row>"#;
    let entries = parsed(workbook(&[(r#"name="a""#, rows(CSV) + far)])).entries;
    assert_eq!(entries.iter().map(|entry| entry.place.as_str()).collect::<Vec<_>>(), ["row 2", "row 3", "row 1048576"]);
}

#[test]
fn numbers_are_read_as_typed_or_refused() {
    let with_serial = |cell: &str| workbook(&[(r#"name="a""#, rows(&format!("name,bmc,serial\na,b,{cell}")))]);
    assert_eq!(shown(with_serial("<c><v>1.23456789012E+11</v></c>"))[0]["serial"], "123456789012");
    for (cell, cause) in [
        ("<c><v>1.23456789012345E+18</v></c>", "lost digits"),
        ("<c><v>12.5</v></c>", "fraction"),
        (r#"<c s="1"><v>45000</v></c>"#, "a date"),
        (r##"<c t="e"><v>#REF!</v></c>"##, "formula"),
    ] {
        assert_errors(with_serial(cell), &[("row 2, column \"serial\"", cause)]);
    }
}

#[test]
fn every_visible_sheet_of_hosts_is_read() {
    let Parsed { entries, notes } = parsed(workbook(&[
        (r#"name="Read me""#, rows("Fill in one sheet for each rack")),
        (r#"name="People""#, rows("Name,Phone\nOn call,1234")),
        (r#"name="Old" state="hidden""#, rows("name,bmc\nold,192.0.2.9")),
        (r#"name="R1""#, rows("name,bmc\na,192.0.2.1")),
        (r#"name="R2""#, rows("bmc,name\n192.0.2.2,b,a remark beside the table")),
    ]));
    assert_eq!(
        entries.iter().map(|entry| entry.place.as_str()).collect::<Vec<_>>(),
        ["sheet \"R1\" row 2", "sheet \"R2\" row 2"]
    );
    assert_eq!(notes.len(), 3, "{notes:?}");
}

#[test]
fn a_workbook_that_unpacks_hugely_is_refused() {
    let mut claims = workbook(&[(r#"name="a""#, rows(CSV))]);
    let directory = claims.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();

    claims[directory + 24..directory + 28].copy_from_slice(&(200u32 << 20).to_le_bytes());
    assert_errors(&claims, &[("the workbook unpacks", "128 MiB")]);

    let one_string_often = rows(&format!("name,bmc\n{}", "a,b,<c t=\"s\"><v>0</v></c>\n".repeat(200)));
    let shares = zipped(&parts(&[(r#"name="a""#, one_string_often)], &"x".repeat(1 << 20)));
    assert_errors(shares, &[("the workbook unpacks", "128 MiB")]);
}

#[test]
fn other_archives_are_named_as_such() {
    assert_errors(&XLSX[..XLSX.len() / 2], &[("the file is a zip archive but not", "")]);
    assert_errors(zipped(&[("content.xml".into(), "<a/>".into())]), &[("the file is a zip archive but not", "")]);
}

#[test]
fn a_workbook_with_countless_styles_or_strings_is_refused() {
    let long_format = format!(r#"<numFmt numFmtId="200" formatCode="{}"/>"#, "0".repeat(1 << 20));
    for (name, text) in [
        ("xl/styles.xml", "<xf/>".repeat(200_001)),
        ("xl/styles.xml", long_format + &r#"<xf numFmtId="200"/>"#.repeat(200)),
        ("XL/SharedStrings.xml", "<si/>".repeat(4_000_001)),
    ] {
        assert_errors(zipped(&[(name.into(), text)]), &[("the workbook has too many", "")]);
    }
}
