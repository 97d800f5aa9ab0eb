// Entry point: connects the controls, the object list and the viewport through one shared state.
import { loadMeshes, photo, scene } from "viewer/data.js";
import { ObjectList } from "viewer/list.js";
import { Viewport } from "viewer/viewport.js";

const header = document.querySelector("header");
const opacityLabel = document.getElementById("opacity");
const state = { selectedIndex: null };
const list = new ObjectList(state, selectObject);
let viewport;

function updateState() {
  state.viewName = header.querySelector("[name=view]:checked").value;
  state.poseKind = header.querySelector("[name=poses]:checked").value;
  state.opacity = opacityLabel.control.value;
  opacityLabel.hidden = state.viewName !== "photo" || !scene.objects.length;
  list.applyState();
  viewport?.applyState();
}

function selectObject(index) {
  state.selectedIndex = index;
  updateState();
  list.scrollToRow(index);
}

document.getElementById("poses").hidden = !scene.objects[0]?.unary;
header.addEventListener("input", updateState);
addEventListener("keydown", (event) => event.key === "Escape" && selectObject(null));
updateState();

try {
  const [meshes] = await Promise.all([loadMeshes(), photo.decode()]);
  viewport = new Viewport(meshes, state, selectObject);
  updateState();
} catch (error) {
  // The usual cause is that WebGL is disabled. The list does not need it.
  document.getElementById("views").hidden = true;
  document.getElementById("hint").textContent = `The 3D view cannot start: ${error.message}`;
  throw error;
}
