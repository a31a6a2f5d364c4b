"""The list of a collection's images."""

from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QComboBox, QHeaderView, QLabel, QTableView, QVBoxLayout, QWidget

from modeseek import Collection
from modeseek.view.interactive.listing import Listing
from modeseek.view.plugin.widgets import as_text, button, row
from modeseek.view.sets import opening_level


class _Rows(QAbstractTableModel):
    """Qt asks only for the cells that are in sight."""

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self._listing = listing
        self.names = list(listing.columns)

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._listing.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.names)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        text = self._listing.text(index.row(), self.names[index.column()])
        return as_text(text) if role == Qt.ItemDataRole.ToolTipRole else text

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.names[section] if is_title else None


class ImageList(QWidget):
    chosen = Signal(str)

    def __init__(self, collection: Collection) -> None:
        super().__init__()
        levels = collection.config.stored_levels
        self.listing = Listing(collection, opening_level(collection.config))
        self._marked = ""
        self._rows = _Rows(self.listing)
        self.level = QComboBox()
        self.level.addItems(levels)
        self.level.setCurrentText(opening_level(collection.config))
        self.level.currentTextChanged.connect(self._choose_level)

        self.table = QTableView()
        self.table.setModel(self._rows)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)  # ids differ at their ends
        self.table.setWordWrap(False)
        self.table.setMinimumHeight(110)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.table.selectionModel().currentRowChanged.connect(self._choose_row)
        header = self.table.horizontalHeader()
        header.setDefaultSectionSize(76)
        header.resizeSection(0, 130)
        header.setHighlightSections(False)
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.sortIndicatorChanged.connect(self._sort)

        self.previous = button("Previous", "The image above in the list", lambda: self._step(-1))
        self.next = button("Next", "The image below in the list", lambda: self._step(1))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(row(QLabel("Metrics of"), self.level, self.previous, self.next))
        layout.addWidget(self.table)

    def mark(self, image_id: str) -> None:
        """Select the row of the image that is shown."""
        self._marked = image_id
        column = max(self.table.columnAt(0), 0)  # one that is in sight, so that the list does not scroll sideways
        self.table.setCurrentIndex(self._rows.index(self.listing.row_of(image_id), column))

    def _choose_row(self, index: QModelIndex, previous: QModelIndex) -> None:
        if index.isValid() and (image_id := self.listing.text(index.row(), "image")) != self._marked:
            self._marked = image_id
            self.chosen.emit(image_id)

    def _step(self, step: int) -> None:
        if image_id := self.listing.finished_after(self.listing.row_of(self._marked), step):
            self.chosen.emit(image_id)

    def _choose_level(self, level: str) -> None:
        self.listing.choose_level(level)
        self._reorder()

    def _sort(self, column: int, order: Qt.SortOrder) -> None:
        self.listing.sort(self._rows.names[column], descending=order == Qt.SortOrder.DescendingOrder)
        self._reorder()
        self.table.scrollToTop()

    def _reorder(self) -> None:
        self.mark(self._marked)
        self.table.viewport().update()
