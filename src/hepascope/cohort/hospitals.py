"""The hospitals behind the site codes of TCGA's two liver projects, from the GDC's table of tissue source sites."""

# A hospital has another code in each project, so codes alone would hide that LIHC and CHOL share hospitals.
_CODES = {
    "Alberta Health Services": "G3 3X",
    "Emory University": "QA WD",
    "ILSbio": "CC ZD",
    "Mayo Clinic Rochester": "DD W5",
    "Spectrum Health": "YA ZU",
    "UCSF": "UB W6",
    "University of North Carolina": "BC ZH",
    "ABS IUPUI": "GJ",
    "ABS Lahey Clinic": "K7",
    "Asterand": "ED",
    "Barretos Cancer Hospital": "YR",
    "Baylor": "MI",
    "Boston Medical Center": "3K",
    "Capital Biosciences": "UV",
    "Christiana Healthcare": "EP",
    "Cureline": "5C",
    "Duke University": "4R",
    "Fox Chase": "PD",
    "Garvan Institute": "W7",
    "Greenville Health System": "WJ",
    "Hartford Hospital": "LG",
    "International Genomics Consortium": "FV",
    "Medical College of Wisconsin": "ZP",
    "Moffitt Cancer Center": "2Y",
    "Montefiore Medical Center": "RG",
    "Ontario Institute for Cancer Research": "HP",
    "Proteogenex": "5R",
    "Roswell Park": "NI",
    "Saint Mary's Health Care": "O8",
    "Sapienza University of Rome": "4G",
    "St. Joseph's Hospital Arizona": "T1",
    "St. Joseph's Medical Center Maryland": "BW",
    "Tayside Tissue Bank": "ZS",
    "University of California San Diego": "2V",
    "University of Florida": "ES",
    "University of Kansas": "WQ",
    "University of Michigan": "KR",
    "University of Minnesota": "MR",
    "University of New Mexico": "ZK",
    "University of Pittsburgh": "BD",
    "University of Sao Paulo": "XR",
    "University of Utah": "RC",
    "Wake Forest University": "5A",
    "Yale University": "WX",
}
_HOSPITALS = {code: name for name, codes in _CODES.items() for code in codes.split()}


def hospital(site_code: str) -> str:
    """The code itself, for other projects."""
    return _HOSPITALS.get(site_code, site_code)
