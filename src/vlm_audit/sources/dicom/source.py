"""The `dicom` format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pandas as pd
from pydantic import Field, field_validator
from pydicom.datadict import dictionary_VR

from vlm_audit.errors import AuditError, listing
from vlm_audit.fields import Label, ProjectPath
from vlm_audit.sources.ages import ages_of
from vlm_audit.sources.base import Asking, Listing
from vlm_audit.sources.dicom.headers import ROLES, Export, keyword_of, scan, tagged
from vlm_audit.sources.dicom.matching import as_keys, other_patient, sheet_keys
from vlm_audit.sources.grouping import Grouping
from vlm_audit.sources.joins import Joined, Other
from vlm_audit.sources.listed import LISTS, ListedSource, first_reasons
from vlm_audit.sources.tables import Table, read_table

ACCESSION = "AccessionNumber"
_ACCESSION_COLUMNS = (ACCESSION, "Accession Number", "Accession", "Accession No", "Accession No.", "Accession #")
_PATIENT_COLUMNS = ("Patient ID", "PatientID", "MRN", "Patient")
_PERSONAL = (ACCESSION, "PatientID", "OtherPatientIDs", "StudyID", "PatientAddress", "PatientTelephoneNumbers")
_PERSONAL_KINDS = ("PN", "UI", "DA", "DT")  # names, UIDs and dates


def _tag(name: str) -> str:
    """The column of a tag or role, apart from any that the sheet has by that name."""
    return f"{name} (tag)"


class DicomSource(ListedSource):
    """The table has a row for each image, under the number of its row in the sheet."""

    format: Literal["dicom"]
    images: ProjectPath
    path: ProjectPath | None = None  # new cases need no sheet
    sheet: Label | None = None
    encoding: str | None = None
    by: Label | Annotated[dict[Label, Label], Field(min_length=1, max_length=1)] | None = None  # tag: column
    per_row: Literal["first", "all"] | None = None

    usual_columns: ClassVar[dict[str, tuple[str, ...]]] = {role: (_tag(role),) for role in (*ROLES, "case_id")}

    @field_validator("by")
    @classmethod
    def _names_a_tag(cls, by: str | dict[str, str] | None) -> str | dict[str, str] | None:
        for name in by if isinstance(by, dict) else ():
            if not keyword_of(name):
                raise ValueError(f'"{name}" is not a DICOM keyword. Write it like {{{ACCESSION}: your column}}')
        return by

    def folder(self) -> Path:
        return self.images

    def files(self) -> list[Path]:
        return [*filter(None, [self.path]), *super().files(), self.images]

    def check_attributes(self, names: Sequence[str]) -> None:
        super().check_attributes(names)
        if "image" in self.columns:
            raise ValueError("source.columns.image is not needed: the images are matched to the sheet with `by`")
        for name in (name for role in (*names, *self.where) for name in self.columns.get(role, [role])):
            tag = keyword_of(name)
            if name != "patient_id" and tag and (tag in _PERSONAL or dictionary_VR(tag) in _PERSONAL_KINDS):
                raise ValueError(f"{name} can identify a person, and a report or policy would show its values")

    def names(self, role: str) -> tuple[str, ...]:
        """A column of the sheet or, failing that, a tag."""
        names = super().names(role)
        return names if role in LISTS else (*names, *map(_tag, filter(None, map(keyword_of, names))))

    def values(self, table: Table, role: str) -> pd.Series:
        text = super().values(table, role)
        return ages_of(table, text) if role == "age" else text

    def unwanted(self, table: Table) -> dict[str, pd.Series]:
        patients, keys = table.text(_tag("PatientID")), table.text(_tag("key"))
        listed = next(filter(table.has, self.columns.get("patient_id", _PATIENT_COLUMNS)), None)
        differs = other_patient(table, table.text(listed), patients) if listed else pd.Series(False, keys.index)
        owners = as_keys(patients).replace("", None).mask(differs).groupby(keys).transform("nunique")
        return {
            "the sheet names another patient": differs,
            f"its {self._key[0]} is shared by several patients": owners > 1,
            "it has several frames": pd.to_numeric(table.text(_tag("NumberOfFrames")), errors="coerce") > 1,
            "raw, and not for viewing": table.text(_tag("PresentationIntentType")) == "FOR PROCESSING",
        }

    def read(self, asking: Asking, grouping: Grouping, seed: int) -> Listing:
        if asking.labelled and not self.path:
            raise AuditError("Set source.path to the sheet with the labels.")
        sheet = self.path and read_table(
            self.path, [*self._key[1], *self.expected(grouping)], self.sheet, self.encoding
        )
        roles = (*self.columns, *self.where, *self.training, *grouping.attributes)
        tags = filter(None, (keyword_of(name) for role in roles for name in self.names(role)))
        export = scan(self.images, [self._key[0], *tags])
        if export.images.empty:
            raise AuditError(f"There is no DICOM image in {self.images}. Unpack any archive, or set source.images.")
        if not sheet:
            return self._new(self._table(export.images), export, [], asking, grouping)
        tag, columns = self._key
        if not (column := next(filter(sheet.has, columns), None)):
            sheet.fail(f"name its column of {tag} under source.by. It has {listing(filter(None, sheet.header))}.")
        keys = sheet_keys(sheet, sheet.text(column), export.images[tag])
        wanted = as_keys(export.images[tag])
        matched = wanted.isin(keys) & (wanted != "")
        if not matched.any():
            sheet.fail(
                f"no {keys.name} in it is the {tag} of an image. It has {listing(keys[keys != ''].unique(), 2)}, and "
                f"the export has {listing(export.images[tag][wanted != ''].unique(), 2) or 'none'}. Set source.by."
            )
        table, imageless = self._table(export.images[matched], sheet, keys), ~keys.isin(wanted[matched])
        if not asking.labelled:
            absent = sheet.text(column)[imageless & (keys != "") & ~keys.duplicated()]
            unlisted = self._table(export.images[~matched]) if not matched.all() else None
            aside = [_set_aside(absent, "the export has no image of it")]
            aside += [_set_aside(unlisted.text(_tag("case_id")).unique(), "it is not in the sheet")] if unlisted else []
            return self._new(table, export, aside, asking, grouping)

        table = self.whole(table, asking, grouping)
        self._check_tags(table, grouping)
        listed = self.cases(table, self._reasons(table, asking), asking, grouping)
        excluded = {
            **export.others,
            f"its {tag} is blank": int((wanted == "").sum()),
            "the sheet has no row for it": int((~matched & (wanted != "")).sum()),
            **listed.excluded,
        }
        used = set(table.text(_tag("key"))[listed.cases.index])
        sheet_counts = {
            "rows in the sheet": len(keys),
            "rows in the sheet with no image in the export": int(imageless.sum()),
            "rows in the sheet whose images are all left out": int((~imageless & ~keys.isin(used)).sum()),
            f"rows in the sheet that repeat an earlier {tag}": int((keys.isin(used) & keys.duplicated()).sum()),
        }
        damaged = list(export.damaged.values())
        return replace(listed, excluded=excluded, counted="files in the export", besides=sheet_counts, damaged=damaged)

    @property
    def _key(self) -> tuple[str, tuple[str, ...]]:
        """The tag to join on, and the names that its column may have."""
        if self.by is None:
            return ACCESSION, _ACCESSION_COLUMNS
        ((tag, column),) = self.by.items() if isinstance(self.by, dict) else [(self.by, self.by)]
        return keyword_of(tag) or ACCESSION, (column,)

    def _table(self, images: pd.DataFrame, sheet: Table | None = None, keys: pd.Series | None = None) -> Table:
        ids = images[self._key[0]].where(as_keys(images[self._key[0]]) != "", images["StudyInstanceUID"])
        ids = ids.where(ids != "", images["image"])
        key = as_keys(ids)
        place = (key.groupby(key).cumcount() + 1).astype("str")
        cells = images.assign(key=key, case_id=ids.groupby(key).transform("first"))
        if self.per_row == "all":  # a study's images are not independent, even where it names no patient
            patients = cells["patient_id"].where(cells["patient_id"] != "", "study " + cells["case_id"])
            cells = cells.assign(patient_id=patients, case_id=cells["case_id"] + "/" + place)
        cells = cells.rename(columns=_tag)
        if sheet is None or keys is None:
            return Table.of(self.images.name, cells.set_axis("of " + images["image"]))
        rows = key.map(keys.index.to_series().groupby(keys).first()).astype("str")
        table = Table.of(sheet.name, cells.set_axis(rows.where(place == "1", rows + " (image " + place + ")")))
        return Joined(table.name, table.header, table.cells, (Other(sheet, keys, table.text(_tag("key")), None),))

    def _check_tags(self, table: Table, grouping: Grouping) -> None:
        """Anonymisers blank tags, or fill them all alike."""
        remedy = "If the sheet has it, name its column under source.columns"
        for role in (role for role in grouping.attributes if role in ROLES and role not in self.columns):
            if (self.values(table, role) == "").all():
                raise AuditError(f"No image's header gives its {role}. {remedy}.{role}.")
        patients, keys = as_keys(self.values(table, "patient_id")), table.text(_tag("key"))
        if patients.nunique() == 1 and patients.iloc[0] and keys.nunique() > 2:
            raise AuditError(f"Every image has the same patient id, as if anonymised. {remedy}.patient_id.")

    def _reasons(self, table: Table, asking: Asking) -> pd.Series:
        reasons = self.reasons(table, asking)
        if self.per_row == "all":
            return reasons
        left = table.only(reasons.isna())
        keys = left.text(_tag("key"))
        if self.per_row is None:
            self._refuse_a_blind_choice(left.only(keys.duplicated(keep=False)))
        return reasons.fillna(first_reasons({"another image of the study is kept": keys.duplicated()}, keys.index))

    def _refuse_a_blind_choice(self, several: Table) -> None:
        """The first of a row's images stands for the rest only if they show the same thing."""
        keys, views = several.text(_tag("key")), self.values(several, "view")
        others = "To take the first of them or all, set source.per_row to `first` or `all`."
        if "view" not in self.where:
            unlike = (views.groupby(keys).transform("nunique") > 1) | (views == "")
            seen = listing(sorted(views[unlike].replace("", "blank").unique()))
            remedy = f"Choose with source.where, like `{{view: [PA, AP]}}`. {others}"
            several.refuse(unlike, self._ids(several), f"has several images, whose views are {seen}. {remedy}")
        for what, text in (("sides", self.values(several, "side")), ("days", several.text(_tag("StudyDate")))):
            unlike = text.replace("", None).groupby(keys).transform("nunique") > 1
            several.refuse(unlike, self._ids(several), f"has images of different {what}. {others}")

    def _ids(self, table: Table) -> pd.Series:
        return table.text(_tag("case_id")).rename(self._key[0])

    def _new(
        self, table: Table, export: Export, aside: list[pd.DataFrame], asking: Asking, grouping: Grouping
    ) -> Listing:
        """A case for each study: its image that an audit would take or, if there is none, its first."""
        table = self.whole(table, asking, grouping)
        reasons = self._reasons(table, asking)
        ids = self.values(table, "case_id")[reasons.notna().sort_values(kind="stable").index]
        stands = ~ids.duplicated()[reasons.index]
        listed = self.cases(table.only(stands), reasons[stands], asking, grouping)
        aside = [*aside, _set_aside(list(export.damaged), list(export.damaged.values()))]
        others = pd.concat(aside, ignore_index=True)
        files = self.values(table, "image")

        def fact(attribute: str) -> pd.Series | None:  # a policy's scope may name a tag that was not read
            return tagged(self.images, files, attribute) if (own := listed.facts(attribute)) is None else own

        return replace(listed, cases=pd.concat([listed.cases, others]), facts=fact)


def _set_aside(ids: Sequence[str] | pd.Series, reasons: str | list[str]) -> pd.DataFrame:
    return pd.DataFrame({"case_id": list(ids), "set_aside": reasons}, dtype="str")
