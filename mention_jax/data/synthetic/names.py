"""Names of fictional users, which pair common given and family names of one language."""

import unicodedata

# Every list has _LIST_LENGTH names, and all given names differ.
_NAMES_BY_LANGUAGE = {
    "Spanish": ("Inés Mateo Lucía Diego Ximena Raúl", "Moreno Ibáñez Castro Vega Paredes Soler"),
    "Japanese": ("Yuki Haruto Emi Kenji Sora Naoko", "Tanaka Mori Ishida Ono Fujita Endo"),
    "Igbo": ("Amara Chidi Ngozi Obinna Uche Ifeoma", "Okafor Eze Nwosu Obi Okoro Anyanwu"),
    "German": ("Lena Jonas Greta Felix Wiebke Björn", "Krüger Vogel Brandt Winkler Roth Seidel"),
    "Hindi": ("Priya Rohan Divya Arjun Meera Vikram", "Sharma Verma Joshi Saxena Mishra Bhatia"),
    "Arabic": ("Omar Salma Tariq Farah Bilal Rania", "Haddad Nasser Khalil Mansour Saleh Darwish"),
    "Czech": ("Zuzana Tomáš Klára Pavel Jitka Vojtěch", "Krejčí Kočí Janů Petrů Martinů Tachecí"),
    "English": ("Grace Henry Chloe Tom Wendy Isaac", "Bennett Clarke Hughes Walsh Foster Reed"),
    "Turkish": ("Zeynep Emre Defne Cem Gül Burak", "Demir Şahin Kaya Çelik Öztürk Arslan"),
    "French": ("Hélène Julien Camille Noé Sylvie Quentin", "Girard Lefèvre Roux Perrin Faure Garnier"),
}
_LIST_LENGTH = 6


def generate_names(user_count: int) -> dict[str, str]:
    """Return a display name by unique handle, in order of user index. Given names repeat as late as possible."""
    languages = [(given.split(), family.split()) for given, family in _NAMES_BY_LANGUAGE.values()]
    names = {}
    for user in range(user_count):
        position, language = divmod(user, len(languages))
        offset, given_index = divmod(position, _LIST_LENGTH)
        given_names, family_names = languages[language]
        name = f"{given_names[given_index]} {family_names[(given_index + offset) % _LIST_LENGTH]}"
        handle = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower().replace(" ", ".")
        names[f"{handle}{offset // _LIST_LENGTH or ''}"] = name
    return names
