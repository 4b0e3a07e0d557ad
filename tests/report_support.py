"""Reading a report as a browser would, and cohorts to report on."""

import base64
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from tests.support import boxes, save_cohort

s = np.s_
AGREED, MISSED, EXTRA = (0, 114, 178), (240, 228, 66), (213, 94, 0)  # Okabe and Ito's blue, yellow and vermilion


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = ElementTree.TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, {name: value or "" for name, value in attributes})
        if tag in ("meta", "link", "img", "input"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def picture_bytes(img):
    return base64.b64decode(img.get("src").partition(",")[2])


def svg_texts(content):
    return [text_of(text) for text in ElementTree.fromstring(content).iterfind(".//{*}text")]


class Report:
    def __init__(self, folder):
        self.html = (folder / "report.html").read_text("utf-8")
        parser = _Parser()
        parser.feed(self.html)
        self.root = parser.builder.close()

    def text(self, section):
        return text_of(self.root.find(f".//*[@id='{section}']"))

    def notices(self, level):
        return [text_of(notice) for notice in self.root.iterfind(f".//li[@class='{level}']")]

    def table(self, title):
        """Each row's other cells, by its first."""
        rows = self.root.iterfind(f".//div[@aria-label='{title}']//tr")
        return {text_of(row[0]): [text_of(cell) for cell in row[1:]] for row in rows}

    @property
    def data(self):
        """What the page's scripts get."""
        return json.loads(self.root.find(".//script[@id='data']").text)

    @property
    def rows(self):
        return self.data["cases"]["rows"]

    @property
    def plots(self):
        """The texts in each plot, by its title."""
        figures = (figure for figure in self.root.iter("figure") if figure.get("class").startswith("plot"))
        return {text_of(figure[0]): svg_texts(picture_bytes(figure.find(".//img"))) for figure in figures}

    @property
    def overlays(self):
        """By heading."""
        return {text_of(figure[0]): figure for figure in self.root.iterfind(".//figure[@class='overlay']")}


class Plane:
    def __init__(self, overlay, name, row=0):
        self.element = overlay.findall(f".//div[@data-plane='{name}']")[row]
        self.masks_png = picture_bytes(self.element.find("img[@class='masks']"))
        self.pixels = np.asarray(Image.open(io.BytesIO(self.masks_png)).convert("RGBA"))[..., :3]
        spans = {span.get("class"): span for span in self.element.iter("span")}
        self.sides = {name.split()[1]: span.text for name, span in spans.items() if name.startswith("side")}
        self.bar = spans["bar"].text
        share = float(re.search(r"[\d.]+", spans["bar"].get("style"))[0]) / 100
        self.pixel_size = float(self.bar.split()[0]) / (share * len(self.pixels))

    @property
    def scan(self):
        img = self.element.find("img[@class='scan']")
        return None if img is None else np.asarray(Image.open(io.BytesIO(picture_bytes(img))))

    def where(self, colour):
        """The rows and columns of the pixels of a colour."""
        return (self.pixels == colour).all(axis=2).nonzero()

    def size(self, colour):
        """Its width and height, by the scale bar."""
        return [(np.ptp(indices) + 1) * self.pixel_size for indices in self.where(colour)[::-1]]


def graded_cohort(folder):
    """Five lesioned cases whose Dice is 0, 0.4, 2/3, 6/7 and 1; a false alarm; and two clean cases."""
    ref = boxes(s[4:12, 4:10, 3:8])
    cases = {f"found_{n}": (ref, boxes(s[4 : 4 + n, 4:10, 3:8])) for n in (0, 2, 4, 6, 8)}
    cases |= {"alarm": (boxes(), boxes(s[2:4, 2:4, 2:4])), "clean_a": (boxes(), boxes()), "007": (boxes(), boxes())}
    return save_cohort(folder, cases)


AWKWARD_CASES = ("<script>alert(1)<script>", "$x$ 5% a_b", "患者 Ж", "=1+1")
AWKWARD_LABELS = ("</script><b>_$y$", "-Опухоль 100% & ~{^#\\")
AWKWARD_GROUPS = ("<img src=x>", "$\\frac$_%", "Αθήνα", "=cmd")


def awkward_arguments(folder):
    """Those of `evaluate` for a cohort whose every name could be taken for markup. The nth case finds n columns."""
    ref = boxes(s[4:12, 4:10, 3:8]) + boxes(s[14:18, 4:10, 3:8], value=2)
    pred = [boxes(s[4 : 5 + n, 4:10, 3:8]) + boxes(s[14 : 18 - n, 4:10, 3:8], value=2) for n in range(4)]
    save_cohort(folder, {name: (ref, predicted) for name, predicted in zip(AWKWARD_CASES, pred, strict=True)})
    lines = ["case,<i>site", *map(",".join, zip(AWKWARD_CASES, AWKWARD_GROUPS, strict=True))]
    (folder / "sites.csv").write_text("\n".join(lines), "utf-8")
    arguments = ["evaluate", "-r", folder / "ref", "-p", folder / "pred", "-o", folder / "out", "--metrics", "dice,fp"]
    arguments += [f"--label={name}={value}" for value, name in enumerate(AWKWARD_LABELS, 1)]
    return [*map(str, arguments), "--metadata", str(folder / "sites.csv"), "--group-by", "<i>site", "-q"]
