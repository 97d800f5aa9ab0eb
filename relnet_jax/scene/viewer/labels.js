// HTML labels that are positioned over their objects without overlapping.
import { Vector3 } from "three";
import { scene } from "viewer/data.js";

// More labels would obscure the scene. The object list shows all of them.
const MAX_VISIBLE_LABELS = 20;
const GAP_PX = 4;

const layer = document.getElementById("labels");
const elements = scene.objects.map(({ label, color }) => {
  const element = document.createElement("bdi");
  element.textContent = label;
  element.style.background = color;
  element.style.visibility = "hidden";
  return layer.appendChild(element);
});

/** Shows the selected object's label, then by descending score those that overlap no other. */
export function layOutLabels(nodes, camera, selectedIndex) {
  elements.forEach((element, index) => element.classList.toggle("selected", index === selectedIndex));
  const rects = nodes.map((node, index) => computeLabelRect(node, elements[index], camera));
  const getSortKey = (index) => (index === selectedIndex ? -Infinity : -scene.objects[index].score);
  const visibleRects = [];
  for (const index of [...rects.keys()].sort((a, b) => getSortKey(a) - getSortKey(b))) {
    const rect = rects[index];
    const isVisible =
      rect.isInFrustum &&
      visibleRects.length < MAX_VISIBLE_LABELS &&
      !visibleRects.some((other) => areOverlapping(rect, other));
    if (isVisible) visibleRects.push(rect);
    elements[index].style.visibility = isVisible ? "visible" : "hidden";
    elements[index].style.translate = `${rect.left}px ${rect.top}px`;
  }
}

/** Returns the pixel rectangle of a label above the top face of `node`, clamped to the layer. */
function computeLabelRect(node, { offsetWidth: width, offsetHeight: height }, camera) {
  const projectPoint = (...point) => node.localToWorld(new Vector3(...point)).project(camera);
  const center = projectPoint(0, 0, 0);
  const anchor = projectPoint(0, 0.5, 0);
  const clampPixel = (value, max) => Math.round(Math.max(0, Math.min(value, max)));
  const { clientWidth, clientHeight } = layer;
  return {
    width,
    height,
    left: clampPixel(((1 + anchor.x) * clientWidth - width) / 2, clientWidth - width),
    top: clampPixel(((1 - anchor.y) * clientHeight) / 2 - height - 2 * GAP_PX, clientHeight - height),
    isInFrustum: center.toArray().every((coordinate) => Math.abs(coordinate) <= 1),
  };
}

function areOverlapping(a, b) {
  const endsAfterStart = (first, second) =>
    first.left + first.width + GAP_PX > second.left && first.top + first.height > second.top;
  return endsAfterStart(a, b) && endsAfterStart(b, a);
}
