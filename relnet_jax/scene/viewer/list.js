// The object list. Labels are untrusted text, so they are only ever assigned to `textContent`.
import { getPose, scene } from "viewer/data.js";

const AXES = ["x", "y", "z"];
const DIRECTIONS = ["right", "down", "forward"];
const FOCAL_SOURCES = { given: "given", exif: "from EXIF", assumed: "assumed" };

export class ObjectList {
  constructor(state, selectObject) {
    this.state = state;
    const count = scene.objects.length;
    const source = FOCAL_SOURCES[scene.intrinsics_source] ?? scene.intrinsics_source;
    document.getElementById("count").textContent = `${count || "No"} object${count === 1 ? "" : "s"}`;
    document.getElementById("camera").textContent =
      `${scene.width} × ${scene.height} · focal length ${Math.round(scene.K[0][0])} px, ${source}`;
    this.rows = scene.objects.map((object, index) => {
      const item = document.getElementById("row").content.firstElementChild.cloneNode(true);
      const row = document.getElementById("objects").appendChild(item).firstElementChild;
      row.style.setProperty("--object-color", object.color);
      row.addEventListener("click", () => selectObject(index === state.selectedIndex ? null : index));
      return row;
    });
  }

  /** Updates every row from `state`. */
  applyState() {
    const { poseKind, selectedIndex } = this.state;
    this.rows.forEach((row, index) => {
      const object = scene.objects[index];
      const { center, size, center_margin: margins } = getPose(object, poseKind);
      const intervals = margins?.map((margin, axis) => `${AXES[axis]} ±${formatMeters(margin)}`);
      const textByClass = {
        label: object.label,
        score: `score ${object.score.toFixed(2)}`,
        size: `${size.map(formatMeters).join(" × ")} m`,
        distance: `${formatMeters(Math.hypot(...center))} m away`,
        uncertainty: intervals ? `90%: ${intervals.join(", ")} m` : "",
        details: index === selectedIndex ? formatDetails(object, poseKind) : "",
      };
      for (const [className, text] of Object.entries(textByClass)) {
        row.querySelector(`.${className}`).textContent = text;
      }
      row.setAttribute("aria-pressed", index === selectedIndex);
    });
  }

  scrollToRow(index) {
    this.rows[index]?.scrollIntoView({ block: "nearest" });
  }
}

function formatDetails(object, poseKind) {
  const { center, center_margin: margins } = getPose(object, poseKind);
  const lines = center.map((value, axis) => {
    const coordinate = `${AXES[axis]} (${DIRECTIONS[axis]}) ${formatMeters(value)} m`;
    if (!margins) return coordinate;
    const [lower, upper] = [value - margins[axis], value + margins[axis]].map(formatMeters);
    return `${coordinate}, 90%: ${lower} to ${upper}`;
  });
  if (object.unary) {
    const offset = object.center.map((value, axis) => value - object.unary.center[axis]);
    const otherKind = poseKind === "unary" ? "combined" : "unary";
    lines.push(`Dashed: the ${otherKind} pose, ${formatMeters(Math.hypot(...offset))} m off`);
  }
  return lines.join("\n");
}

function formatMeters(value) {
  return value.toFixed(2).replace(/^-(0\.00)$/, "$1").replace("-", "−");
}
