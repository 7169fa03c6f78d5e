/* The Excel workbook: one sheet for each grouping of the ops, with vllm-omni's column names. Text goes into
 * inline strings, which no spreadsheet evaluates. */
#pragma once
#include "../base/format.h"
#include "../base/zip.h"
#include "ops.h"

#define STAGETIMER_XML_ "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n"
#define STAGETIMER_OOXML_ "http://schemas.openxmlformats.org/"
#define STAGETIMER_SHEET_XMLNS_ " xmlns=\"" STAGETIMER_OOXML_ "spreadsheetml/2006/main\""
#define STAGETIMER_RELATION_ STAGETIMER_OOXML_ "officeDocument/2006/relationships"
#define STAGETIMER_RELATIONS_                                                                                \
    STAGETIMER_XML_ "<Relationships xmlns=\"" STAGETIMER_OOXML_ "package/2006/relationships\">"
#define STAGETIMER_SHEET_TYPE_ "application/vnd.openxmlformats-officedocument.spreadsheetml."

enum { STAGETIMER_EXCEL_ROWS_ = 1048576, STAGETIMER_EXCEL_CELL_ = 32767 };

/* Positions in the styles' cellXfs. */
typedef enum {
    STAGETIMER_XF_BODY_,
    STAGETIMER_XF_HEADING_,
    STAGETIMER_XF_TIME_,
    STAGETIMER_XF_LINES_
} stagetimer_xf_;

typedef struct {
    stagetimer_text_ cells;
    size_t widths[9];
    size_t column, row;
} stagetimer_sheet_;

STAGETIMER_COLD_ void stagetimer_sheet_cell_(stagetimer_sheet_ *sheet, stagetimer_xf_ style, size_t width) {
    stagetimer_putf_(&sheet->cells, "<c r=\"%c%zu\" s=\"%d\"", 'A' + (int)sheet->column, sheet->row,
                     (int)style);
    sheet->widths[sheet->column] = STAGETIMER_MAX_(sheet->widths[sheet->column], width);
    sheet->column++;
}

STAGETIMER_COLD_ void stagetimer_sheet_text_(stagetimer_sheet_ *sheet, stagetimer_xf_ style,
                                             const char *const *lines, size_t count) {
    size_t width = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t line_width = stagetimer_width_(lines[i]);
        width = STAGETIMER_MAX_(width, line_width);
    }
    stagetimer_sheet_cell_(sheet, style,
                           width + (style == STAGETIMER_XF_HEADING_ ? 3 : 0)); /* the filter's button */
    stagetimer_put_(&sheet->cells, " t=\"inlineStr\"><is><t xml:space=\"preserve\">");
    size_t room = STAGETIMER_EXCEL_CELL_;
    for (size_t i = 0; i < count; i++) {
        room = stagetimer_put_xml_(&sheet->cells, i ? "\n" : "", room);
        room = stagetimer_put_xml_(&sheet->cells, lines[i], room);
    }
    stagetimer_put_(&sheet->cells, room < 2 && room ? STAGETIMER_ELLIPSIS_ "</t></is></c>" : "</t></is></c>");
}

STAGETIMER_COLD_ void stagetimer_sheet_number_(stagetimer_sheet_ *sheet, uint64_t value, int decimals) {
    char digits[24];
    const size_t width =
        (size_t)(digits + sizeof digits - stagetimer_digits_(digits + sizeof digits, value, decimals));
    stagetimer_sheet_cell_(sheet, decimals ? STAGETIMER_XF_TIME_ : STAGETIMER_XF_BODY_, width * 4 / 3);
    stagetimer_put_(&sheet->cells, "><v>");
    stagetimer_put_fixed_(&sheet->cells, value, decimals);
    stagetimer_put_(&sheet->cells, "</v></c>");
}

STAGETIMER_COLD_ void stagetimer_sheet_heading_(stagetimer_sheet_ *sheet, const char *before,
                                                const char *device, const char *after) {
    char heading[320];
    const char *line = heading;
    snprintf(heading, sizeof heading, "%s%.255s%s", before, device, after);
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_HEADING_, &line, 1);
}

static inline void stagetimer_sheet_headings_(stagetimer_sheet_ *sheet, const char *device,
                                              stagetimer_grouping by) {
    const char *const devices[] = {"cpu", device};
    stagetimer_sheet_heading_(sheet, "name", "", "");
    stagetimer_sheet_heading_(sheet, "count", "", "");
    stagetimer_sheet_heading_(sheet, "device_type", "", "");
    for (size_t i = 0; i < 2 && devices[i]; i++) {
        stagetimer_sheet_heading_(sheet, "self_", devices[i], "_time_total_us");
        stagetimer_sheet_heading_(sheet, "", devices[i], "_time_total_us");
    }
    if (by != STAGETIMER_BY_NAME) {
        stagetimer_sheet_heading_(sheet, by == STAGETIMER_BY_SHAPE ? "input_shapes" : "stack", "", "");
    }
}

static inline void stagetimer_sheet_row_(stagetimer_sheet_ *sheet, const stagetimer_ops_ *ops,
                                         const stagetimer_op_row_ *row, stagetimer_grouping by) {
    const char *lines[STAGETIMER_STACK_FRAMES_] = {stagetimer_op_name_(ops, row->path)};
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.calls, 0);
    lines[0] = ops->device && row->totals.device_ns ? ops->device : "cpu";
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.self_ns, 3);
    stagetimer_sheet_number_(sheet, row->totals.total_ns, 3);
    if (ops->device) {
        stagetimer_sheet_number_(sheet, row->totals.self_device_ns, 3);
        stagetimer_sheet_number_(sheet, row->totals.device_ns, 3);
    }
    if (by == STAGETIMER_BY_SHAPE) {
        lines[0] = stagetimer_op_shapes_(ops, row->path);
        stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    } else if (by == STAGETIMER_BY_STACK) {
        stagetimer_sheet_text_(sheet, STAGETIMER_XF_LINES_, lines,
                               stagetimer_op_stack_(ops, row->path, lines));
    }
}

/* What the workbook's other parts say about a sheet. */
typedef struct {
    const char *name; /* NULL if it is left out */
    char last_column;
    size_t last_row;
} stagetimer_sheet_range_;

/* Rows past Excel's limit, the smallest ones, are left out. */
static inline void stagetimer_put_sheet_(stagetimer_text_ *xml, const stagetimer_ops_ *ops,
                                         stagetimer_grouping by, stagetimer_sheet_range_ *range) {
    stagetimer_sheet_ sheet = {stagetimer_heap_text_(), {0}, 0, 0};
    const stagetimer_op_rows_ rows = stagetimer_op_rows_of_(ops, by, STAGETIMER_SORT_DEFAULT);
    while (sheet.row <= rows.count && sheet.row < STAGETIMER_EXCEL_ROWS_) {
        const stagetimer_op_row_ *row = sheet.row ? &rows.items[sheet.row - 1] : NULL;
        const unsigned lines = row && by == STAGETIMER_BY_STACK ? ops->tree.nodes[row->path].depth : 1;
        sheet.column = 0;
        stagetimer_putf_(&sheet.cells, "<row r=\"%zu\" ht=\"%u\" customHeight=\"1\">", ++sheet.row,
                         15 * STAGETIMER_MIN_(lines, (unsigned)STAGETIMER_STACK_FRAMES_));
        if (row) {
            stagetimer_sheet_row_(&sheet, ops, row, by);
        } else {
            stagetimer_sheet_headings_(&sheet, ops->device, by);
        }
        stagetimer_put_(&sheet.cells, "</row>");
    }
    range->last_column = (char)('A' + sheet.column - 1);
    range->last_row = sheet.row;
    stagetimer_put_(xml, STAGETIMER_XML_
                    "<worksheet" STAGETIMER_SHEET_XMLNS_ "><sheetViews>"
                    "<sheetView workbookViewId=\"0\"><pane ySplit=\"1\" topLeftCell=\"A2\" "
                    "activePane=\"bottomLeft\" state=\"frozen\"/></sheetView></sheetViews><cols>");
    for (size_t i = 0; i < sheet.column; i++) {
        stagetimer_putf_(xml, "<col min=\"%zu\" max=\"%zu\" width=\"%zu\" customWidth=\"1\"/>", i + 1, i + 1,
                         STAGETIMER_MIN_(sheet.widths[i] + 2, (size_t)100));
    }
    stagetimer_put_(xml, "</cols><sheetData>");
    stagetimer_put_bytes_(xml, sheet.cells.data, sheet.cells.used);
    stagetimer_putf_(xml, "</sheetData><autoFilter ref=\"A1:%c%zu\"/></worksheet>", range->last_column,
                     range->last_row);
    stagetimer_fail_text_(xml, rows.items ? sheet.cells.error : ENOMEM);
    free(sheet.cells.data);
    free(rows.items);
}

/* The parts that say what the others are. */
static inline void stagetimer_add_package_(stagetimer_zip_ *zip, stagetimer_text_ *xml,
                                           const stagetimer_sheet_range_ sheets[3]) {
    stagetimer_put_(
        xml, STAGETIMER_XML_
        "<Types xmlns=\"" STAGETIMER_OOXML_ "package/2006/content-types\">"
        "<Default Extension=\"rels\" "
        "ContentType=\"application/vnd.openxmlformats-package.relationships+xml\"/>"
        "<Override PartName=\"/xl/workbook.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "sheet.main+xml\"/>"
        "<Override PartName=\"/xl/styles.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "styles+xml\"/>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(
                xml,
                "<Override PartName=\"/xl/worksheets/sheet%d.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_
                "worksheet+xml\"/>",
                i + 1);
        }
    }
    stagetimer_put_(xml, "</Types>");
    stagetimer_zip_add_(zip, "[Content_Types].xml", xml);
    stagetimer_put_(xml,
                    STAGETIMER_RELATIONS_ "<Relationship Id=\"rId1\" Type=\"" STAGETIMER_RELATION_
                                          "/officeDocument\" Target=\"xl/workbook.xml\"/></Relationships>");
    stagetimer_zip_add_(zip, "_rels/.rels", xml);
    stagetimer_put_(xml, STAGETIMER_RELATIONS_ "<Relationship Id=\"rId4\" Type=\"" STAGETIMER_RELATION_
                                               "/styles\" Target=\"styles.xml\"/>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml,
                             "<Relationship Id=\"rId%d\" Type=\"" STAGETIMER_RELATION_
                             "/worksheet\" Target=\"worksheets/sheet%d.xml\"/>",
                             i + 1, i + 1);
        }
    }
    stagetimer_put_(xml, "</Relationships>");
    stagetimer_zip_add_(zip, "xl/_rels/workbook.xml.rels", xml);
}

/* Spreadsheets find a sheet's filter only through a hidden name for its range. */
static inline void stagetimer_put_sheet_list_(stagetimer_text_ *xml,
                                              const stagetimer_sheet_range_ sheets[3]) {
    stagetimer_put_(xml,
                    STAGETIMER_XML_ "<workbook" STAGETIMER_SHEET_XMLNS_ " xmlns:r=\"" STAGETIMER_RELATION_
                                    "\"><bookViews><workbookView/></bookViews><sheets>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml, "<sheet name=\"%s\" sheetId=\"%d\" r:id=\"rId%d\"/>", sheets[i].name, i + 1,
                             i + 1);
        }
    }
    stagetimer_put_(xml, "</sheets><definedNames>");
    for (int i = 0, position = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml,
                             "<definedName name=\"_xlnm._FilterDatabase\" localSheetId=\"%d\" hidden=\"1\">"
                             "%s!$A$1:$%c$%zu</definedName>",
                             position++, sheets[i].name, sheets[i].last_column, sheets[i].last_row);
        }
    }
    stagetimer_put_(xml, "</definedNames></workbook>");
}

static inline void stagetimer_put_styles_(stagetimer_text_ *xml) {
    stagetimer_put_(
        xml, STAGETIMER_XML_
        "<styleSheet" STAGETIMER_SHEET_XMLNS_ ">"
        "<numFmts count=\"1\"><numFmt numFmtId=\"164\" formatCode=\"#,##0.000\"/></numFmts>"
        "<fonts count=\"2\"><font><sz val=\"11\"/><name val=\"Calibri\"/></font>"
        "<font><b/><sz val=\"11\"/><name val=\"Calibri\"/></font></fonts>"
        "<fills count=\"2\"><fill><patternFill patternType=\"none\"/></fill>"
        "<fill><patternFill patternType=\"gray125\"/></fill></fills>"
        "<borders count=\"1\"><border/></borders><cellStyleXfs count=\"1\"><xf/></cellStyleXfs>"
        "<cellXfs count=\"4\"><xf/><xf fontId=\"1\" applyFont=\"1\"/><xf numFmtId=\"164\" "
        "applyNumberFormat=\"1\"/>"
        "<xf applyAlignment=\"1\"><alignment wrapText=\"1\"/></xf></cellXfs>"
        "<cellStyles count=\"1\"><cellStyle name=\"Normal\" xfId=\"0\" builtinId=\"0\"/></cellStyles>"
        "</styleSheet>");
}

STAGETIMER_COLD_ void stagetimer_put_workbook_(stagetimer_text_ *out, const stagetimer_ops_ *ops, bool shapes,
                                               bool stacks) {
    stagetimer_sheet_range_ sheets[3] = {
        {"summary", 0, 0}, {shapes ? "by_shape" : NULL, 0, 0}, {stacks ? "by_stack" : NULL, 0, 0}};
    stagetimer_zip_ zip = stagetimer_new_zip_(out);
    stagetimer_text_ xml = stagetimer_heap_text_();
    stagetimer_add_package_(&zip, &xml, sheets);
    for (int by = 0; by < 3; by++) {
        char name[48];
        snprintf(name, sizeof name, "xl/worksheets/sheet%d.xml", by + 1);
        if (sheets[by].name) {
            stagetimer_put_sheet_(&xml, ops, (stagetimer_grouping)by, &sheets[by]);
            stagetimer_zip_add_(&zip, name, &xml);
        }
    }
    stagetimer_put_sheet_list_(&xml, sheets);
    stagetimer_zip_add_(&zip, "xl/workbook.xml", &xml);
    stagetimer_put_styles_(&xml);
    stagetimer_zip_add_(&zip, "xl/styles.xml", &xml);
    stagetimer_zip_finish_(&zip);
    free(xml.data);
}
