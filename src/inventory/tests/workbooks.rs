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

/// Each sheet is its attributes and its rows. Style 1 is a date, and style 2 is struck through. What follows a `|`
/// in the rows goes after them, and `<col` before them.
pub(super) fn parts(sheets: &[(&str, String)], shared_string: &str) -> Vec<(String, String)> {
    let (mut parts, mut listed, mut related) = (Vec::new(), String::new(), String::new());
    for (index, (attributes, rows)) in sheets.iter().enumerate() {
        listed += &format!(r#"<sheet {attributes} sheetId="{index}" r:id="r{index}"/>"#);
        related += &format!(
            r#"<Relationship Id="r{index}" Type="{RELATIONSHIPS}/worksheet" Target="worksheets/{index}.xml"/>"#
        );
        let (rows, more) = rows.split_once('|').unwrap_or((rows, ""));
        let (before, after) = if more.starts_with("<col") { (more, "") } else { ("", more) };
        let sheet = format!(
            r#"<worksheet><dimension ref="A1:XFD1048576"/>{before}<sheetData>{rows}</sheetData>{after}</worksheet>"#
        );
        parts.push((format!("xl/worksheets/{index}.xml"), sheet));
    }
    let main = format!(r#"<Relationship Id="r" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>"#);
    let fixed = [
        ("_rels/.rels", format!("<Relationships>{main}</Relationships>")),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{related}</Relationships>")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{listed}</sheets></workbook>"#)),
        (
            "xl/styles.xml",
            r#"<styleSheet><fonts><font/><font><strike/></font></fonts><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/>
                <xf numFmtId="0" fontId="1"/></cellXfs></styleSheet>"#
                .into(),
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
    assert_eq!(notes.len(), 4, "{notes:?}");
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
    assert_errors(zipped(&[("content.xml".into(), "<a/>".into())]), &[("OpenDocument files", "xlsx")]);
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

fn sheet(table: &str, more: &str) -> Vec<u8> {
    workbook(&[(r#"name="a""#, format!("{}|{more}", rows(table)))])
}

fn merged(table: &str, ranges: &str) -> Vec<u8> {
    let cells: String = ranges.split(' ').map(|range| format!(r#"<mergeCell ref="{range}"/>"#)).collect();
    sheet(table, &format!("<mergeCells>{cells}</mergeCells>"))
}

#[test]
fn a_merged_cell_counts_for_every_row_whatever_lies_under_it() {
    let table =
        "Rack 1\nname,bmc,disk\na,192.0.2.1,/dev/sdb\nb,192.0.2.2,/dev/old\nc,192.0.2.3,\n,,,spare\nd,192.0.2.4,";
    let expected = "name,bmc,disk\na,192.0.2.1,/dev/sdb\nb,192.0.2.2,/dev/sdb\nc,192.0.2.3,/dev/sdb\nd,192.0.2.4,";
    assert_eq!(shown(merged(table, "A1:C1 C3:C6 A5:A6 B5:B6")), shown(expected));
    assert_errors(merged("name,bmc,\n,ip,user\na,192.0.2.1,root", "A1:A2 B1:C1"), &[("row 2", "two rows")]);
}

#[test]
fn what_is_hidden_or_struck_through_is_never_read_in_silence() {
    let struck = |text: &str| format!(r#"<c s="2" t="str"><v>{text}</v></c>"#);
    let Parsed { entries, notes } = parsed(sheet(&format!("name,bmc\n{},192.0.2.1\nb,192.0.2.2", struck("a")), ""));
    assert_eq!((entries.len(), notes), (1, vec!["row 2 (a) is skipped: it is struck through".into()]));
    assert_errors(sheet(&format!("name,bmc,disk\na,b,{}", struck("/dev/sda")), ""), &[("row 2", "struck through")]);

    let flat = rows("name,bmc\na,192.0.2.1") + &rows("b,192.0.2.2").replace("<row>", r#"<row ht="0">"#);
    assert_eq!(parsed(workbook(&[(r#"name="a""#, flat)])).notes, ["row 3 is skipped: it is hidden"]);

    let third_hidden = r#"<cols><col min="3" max="4" hidden="true"/></cols>"#;
    assert_errors(sheet("name,bmc,disk\na,b,/dev/sda", third_hidden), &[("row 1", "\"disk\" is hidden")]);
    assert_eq!(password(&parsed(sheet("name,bmc,user,password\na,b,u,p", third_hidden)).entries[0]), "p");
}

#[test]
fn a_formula_counts_only_with_a_value_that_was_calculated() {
    let with = |column: &str, cell: &str, calculation: &str| {
        let mut parts = parts(&[(r#"name="a""#, rows(&format!("name,bmc,{column}\na,b,{cell}")))], "");
        parts.iter_mut().for_each(|(_, xml)| *xml = xml.replace("</workbook>", &format!("{calculation}</workbook>")));
        zipped(&parts)
    };
    let pending = r#"<calcPr fullCalcOnLoad="1"/>"#;
    assert_eq!(shown(with("serial", r#"<c t="str"><f>D1</f><v>S1</v></c>"#, pending))[0]["serial"], "S1");
    assert_eq!(shown(with("serial", r#"<c t="str"><f>D1</f><v/></c>"#, "")), shown("name,bmc\na,b"));
    assert_eq!(shown(with("notes", "<c><f>D1</f></c>", "")), shown("name,bmc\na,b"));
    for (column, cell) in
        [("role", "<c><f>D1</f></c>"), ("status", "<c><f/><v/></c>"), ("serial", "<c><f/><v>0</v></c>")]
    {
        assert_errors(with(column, cell, pending), &[("row 2, column", "no stored value")]);
    }
}
