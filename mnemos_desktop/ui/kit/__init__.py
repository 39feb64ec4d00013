"""The widgets that every page is made of. None of them takes text for HTML."""

from mnemos_desktop.ui.kit.choices import Choices
from mnemos_desktop.ui.kit.controls import (
    Tabs,
    button,
    checkbox,
    combo,
    field,
    icon_button,
    menu,
    menu_button,
    secret_field,
    switch,
    text_area,
)
from mnemos_desktop.ui.kit.dialogs import (
    Dialog,
    ask_text,
    choose_file,
    choose_files,
    choose_folder,
    choose_save_path,
    confirm,
    open_link,
)
from mnemos_desktop.ui.kit.layout import (
    STRETCH,
    Card,
    boxed,
    clear,
    column,
    divider,
    labelled,
    row,
    scrolling,
    setting,
)
from mnemos_desktop.ui.kit.markdown import MarkdownView
from mnemos_desktop.ui.kit.remarks import pressable, remark
from mnemos_desktop.ui.kit.stack import Stack
from mnemos_desktop.ui.kit.states import Banner, EmptyState
from mnemos_desktop.ui.kit.text import ElidedLabel, Glyph, badge, label, literal, restyle, set_tip

__all__ = [
    "STRETCH",
    "Banner",
    "Card",
    "Choices",
    "Dialog",
    "ElidedLabel",
    "EmptyState",
    "Glyph",
    "MarkdownView",
    "Stack",
    "Tabs",
    "ask_text",
    "badge",
    "boxed",
    "button",
    "checkbox",
    "choose_file",
    "choose_files",
    "choose_folder",
    "choose_save_path",
    "clear",
    "column",
    "combo",
    "confirm",
    "divider",
    "field",
    "icon_button",
    "label",
    "labelled",
    "literal",
    "menu",
    "menu_button",
    "open_link",
    "pressable",
    "remark",
    "restyle",
    "row",
    "scrolling",
    "secret_field",
    "set_tip",
    "setting",
    "switch",
    "text_area",
]
